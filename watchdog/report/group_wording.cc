#include <string>

#include "absl/strings/str_cat.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

std::string Claim(const proto::Side& side) {
  if (side.group_members().empty()) {
    return RanksDo(side.ranks(), "gives it ", "give it ") + Count(side.group_size(), "rank");
  }
  return RanksDo(side.ranks(), "lists ", "list ") + RanksPhrase(side.group_members());
}

}  // namespace

void ExplainGroupMismatch(proto::Finding& finding) {
  if (finding.sides_size() == 1) {
    finding.set_summary("two processes claim the same rank of a communicator");
    finding.set_advice("give each process its own rank, from 0 to the size less one.");
    return;
  }
  const bool listed = !finding.sides(0).group_members().empty();
  finding.set_summary(absl::StrCat("ranks disagree on ",
                                   listed ? "a group's members: " : "a communicator's size: ",
                                   Claim(finding.sides(1)), " where ", Claim(finding.sides(0))));
  finding.set_advice(listed ? "every rank must call new_group for every group, with the same "
                              "members and in the same\n"
                              "order, even for a group that it is not in."
                            : "pass the same number of ranks everywhere. Check what the launcher "
                              "tells each process.");
}

}  // namespace rankwatch
