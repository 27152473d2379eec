// What the rest of rankwatch needs to know about each kind of finding.

#ifndef WATCHDOG_WIRE_KINDS_H_
#define WATCHDOG_WIRE_KINDS_H_

#include <algorithm>

#include "proto/report.pb.h"

namespace rankwatch {

struct KindTraits {
  enum Evidence {
    kMismatch,  // Calls that cannot work together. Its finding has sides.
    kCycle,     // Waits that can never end.
    kSymptom,   // What a correct job may show too, or one that fails by itself.
  };
  enum Error {
    kAtOnce,
    kAfterTimeout,  // Or, with no --timeout, at once if --stop-on names it.
    kIfNamed,       // By --stop-on.
  };

  proto::Finding::Kind kind;
  Evidence evidence;
  Error error;  // When a finding of the kind is one.
};

inline constexpr KindTraits kKinds[] = {
    {proto::Finding::KEY_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::OP_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::DTYPE_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::SIZE_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::REDUCE_OP_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::ROOT_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::LAYOUT_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::GROUP_MISMATCH, KindTraits::kMismatch, KindTraits::kAtOnce},
    {proto::Finding::DEADLOCK, KindTraits::kCycle, KindTraits::kAtOnce},
    {proto::Finding::RANK_EXITED, KindTraits::kSymptom, KindTraits::kAtOnce},
    {proto::Finding::STALL, KindTraits::kSymptom, KindTraits::kAfterTimeout},
    {proto::Finding::STUCK_COLLECTIVE, KindTraits::kSymptom, KindTraits::kAfterTimeout},
    {proto::Finding::LOST_CONTACT, KindTraits::kSymptom, KindTraits::kAfterTimeout},
    {proto::Finding::NO_PROGRESS, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::STRAGGLER, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::NON_FINITE, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::WRONG_DEVICE, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::REPLICA_DRIFT, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::SAME_DATA, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::NOT_AWAITED, KindTraits::kSymptom, KindTraits::kIfNamed},
    {proto::Finding::REPAIRED, KindTraits::kSymptom, KindTraits::kIfNamed},
};
static_assert(std::size(kKinds) == proto::Finding::Kind_MAX, "each kind needs a row");

// A kind from a later release is taken for a mere warning.
inline KindTraits TraitsOf(proto::Finding::Kind kind) {
  const auto* row = std::ranges::find(kKinds, kind, &KindTraits::kind);
  return row != std::end(kKinds) ? *row
                                 : KindTraits{kind, KindTraits::kSymptom, KindTraits::kIfNamed};
}

inline bool IsMismatch(const proto::Finding& finding) {
  return TraitsOf(finding.kind()).evidence == KindTraits::kMismatch;
}

// Whether the finding proves that the job's code is wrong.
inline bool IsProof(const proto::Finding& finding) {
  return finding.severity() == proto::Finding::ERROR &&
         TraitsOf(finding.kind()).evidence != KindTraits::kSymptom;
}

inline bool HasError(const proto::Report& report) {
  return !report.findings().empty() && report.findings(0).severity() == proto::Finding::ERROR;
}

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_KINDS_H_
