#include <string>

#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

std::string Claim(const proto::Side& side) {
  if (side.group_members().empty()) {
    return RanksDo(side.ranks(), "gives it ", "give it ") + Count(side.group_size(), "rank");
  }
  return RanksDo(side.ranks(), "lists ", "list ") + RanksPhrase(side.group_members());
}

bool OneSide(const Finding& finding) { return finding.sides_size() == 1; }
bool ListsMembers(const Finding& finding) { return !finding.sides(0).group_members().empty(); }

void DescribeGroupMismatch(Finding& finding) {
  if (OneSide(finding))
    return finding.set_summary("two processes claim the same rank of a communicator");
  finding.set_summary(
      absl::StrCat("ranks disagree on ",
                   ListsMembers(finding) ? "a group's members: " : "a communicator's size: ",
                   Claim(finding.sides(1)), " where ", Claim(finding.sides(0))));
}

Rules GroupRules() {
  return {
      {"rank_claimed_twice",
       {OneSide},
       {"give each process its own rank, from 0 to the size less one."}},
      {"members_differ",
       {ListsMembers},
       {"every rank must call new_group for every group, with the same members and in the same\n"
        "order, even for a group that it is not in."}},
      {"group_size_differs",
       {},
       {"pass the same number of ranks everywhere. Check what the launcher tells each process."}},
  };
}

const WordingRegistration kGroupWording({
    .kinds = {Finding::GROUP_MISMATCH},
    .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
    .describe = DescribeGroupMismatch,
    .rules = GroupRules(),
});

}  // namespace
}  // namespace rankwatch
