#ifndef WATCHDOG_COORDINATOR_VERDICTS_H_
#define WATCHDOG_COORDINATOR_VERDICTS_H_

#include "proto/coordinator.pb.h"

namespace rankwatch {

// Makes a verdict stand for an earlier one too, which was never sent.
inline void Supersede(proto::Verdict& earlier, proto::Verdict& later) {
  later.mutable_verified()->insert(earlier.verified().begin(), earlier.verified().end());
  later.mutable_stack_requests()->insert(earlier.stack_requests().begin(),
                                         earlier.stack_requests().end());
  if (later.has_report() || !earlier.has_report()) return;
  later.mutable_report()->Swap(earlier.mutable_report());
  later.set_revision(earlier.revision());
  later.mutable_families()->swap(*earlier.mutable_families());
}

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_VERDICTS_H_
