#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

void DescribeLostContact(Finding& finding) {
  std::vector<int> ranks;
  std::set<std::string> hosts;
  for (const proto::RankLocation& at : finding.silent()) {
    ranks.push_back(at.rank());
    hosts.insert(at.host());
  }
  ranks.insert(ranks.end(), finding.more_silent().begin(), finding.more_silent().end());
  finding.set_summary(
      ranks.empty()
          ? absl::StrCat(
                "the agent on ", finding.subject(),
                " has lost contact with the coordinator, and so with the job's other ranks")
          : absl::StrCat("the agent of ", RanksPhrase(ranks), " on ",
                         finding.more_silent().empty() || hosts.empty()
                             ? ListPhrase(std::vector(hosts.begin(), hosts.end()))
                             : *hosts.begin() + " and others",
                         " has gone silent"));
  finding.add_explanation("The ranks may be running well. Their calls go unchecked meanwhile.");
}

void DescribeMissingDumps(Finding& finding) {
  finding.set_summary(RanksPhrase(finding.more_silent()) + " left no dump");
  finding.add_explanation(
      "The other dumps prove no fault. Under Gloo, a call that failed looks finished.");
}

bool HasSilentRanks(const Finding& finding) {
  return !finding.silent().empty() || !finding.more_silent().empty();
}

Rules ContactRules() {
  return {
      {"agent_silent",
       {HasSilentRanks},
       {"check that host, its network, and whether `rankwatch run` is still there."}},
      {"coordinator_silent",
       {},
       {"check the network, and whether the coordinator is still there."}},
  };
}

const WordingRegistration kContactWording({
    .kinds = {Finding::LOST_CONTACT},
    .describe = DescribeLostContact,
    .rules = ContactRules(),
});

const WordingRegistration kContactWordingOfDumps({
    .kinds = {Finding::LOST_CONTACT},
    .describe = DescribeMissingDumps,
    .rules = {{"no_dump",
               {},
               {"give `analyze` the job's log too. A rank writes no dump if it is killed, and may\n"
                "write none if it is alive and in no call."}}},
    .source = Source::kDumps,
});

}  // namespace
}  // namespace rankwatch
