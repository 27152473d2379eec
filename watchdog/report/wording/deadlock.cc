#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

void DescribeDeadlock(Finding& finding) {
  finding.set_summary(CyclePhrase(finding));
  finding.add_explanation("No other thread of these ranks can make the missing calls.");
}

const WordingRegistration kDeadlockWording({
    .kinds = {Finding::DEADLOCK},
    .describe = DescribeDeadlock,
    .rules = CycleRules(),
});

// A dead job's threads are not known.
Wording OfDeadJobsCycle(Source source) {
  return {.kinds = {Finding::DEADLOCK},
          .describe = [](Finding& finding) { finding.set_summary(CyclePhrase(finding)); },
          .rules = CycleRules(),
          .source = source};
}

const WordingRegistration kDeadlockWordingOfDumps(OfDeadJobsCycle(Source::kDumps));
const WordingRegistration kDeadlockWordingOfLogs(OfDeadJobsCycle(Source::kLogs));

}  // namespace

Rules CycleRules() {
  return RankTestRules() + ContextRules() +
         Rules{
             {"new_group_order",
              {WaitsIn(proto::CONNECT)},
              {"every member must make a new group at the same point in its order of calls."}},
             {"split_order",
              {WaitsIn(proto::SPLIT)},
              {"every rank of the parent must come to a split at the same point in its order of "
               "calls,\n"
               "also those that the new group leaves out."}},
             {"send_receive_order",
              {AnyOf({WaitsIn(proto::SEND), WaitsIn(proto::RECV)})},
              {"a send or receive waits for its other half. Start both together "
               "(batch_isend_irecv, or\n"
               "ncclGroupStart and ncclGroupEnd), or let every second rank send first."}},
             {"communicator_order",
              {},
              {"use the communicators in the same order on every rank, or start all the calls "
               "before\n"
               "waiting for any of them."}},
         };
}

}  // namespace rankwatch
