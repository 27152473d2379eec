// What two ranks' calls at one position must have in common.

#ifndef WATCHDOG_ANALYSIS_CALLS_SIGNATURE_H_
#define WATCHDOG_ANALYSIS_CALLS_SIGNATURE_H_

#include <optional>

#include "proto/events.pb.h"
#include "proto/report.pb.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {

// A longer match with earlier calls says no more about which call comes next.
inline constexpr size_t kMaxContext = 64;

using Kind = proto::Finding::Kind;

bool HasRoot(proto::Operation operation);
inline bool IsRagged(const proto::Signature& signature) { return !signature.send_counts().empty(); }

// The first thing that keeps two calls from working together. Calls that move the same bytes and do
// no arithmetic on them agree, whatever their types. Ragged sizes are left to BadBlock.
std::optional<Kind> Difference(const proto::Signature& a, const proto::Signature& b);

// For a LAYOUT_MISMATCH: whether the orders only swap dimensions of equal size. That is harmless
// for a symmetric matrix, and torch.linalg returns its inverses transposed.
bool MayBeSymmetric(const proto::Signature& a, const proto::Signature& b);

// For calls with no Difference: the block that one rank sends another, if the other expects
// another size.
std::optional<proto::Block> BadBlock(const proto::Signature& sending, int sender,
                                     const proto::Signature& receiving, int receiver);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_SIGNATURE_H_
