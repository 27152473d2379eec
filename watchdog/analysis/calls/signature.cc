#include "watchdog/analysis/calls/signature.h"

#include <algorithm>
#include <cstdint>
#include <tuple>

namespace rankwatch {
namespace {

using proto::Finding;

uint64_t ElementBytes(proto::DataType type) {
  switch (type) {
    case proto::I16:
    case proto::F16:
    case proto::BF16:
      return 2;
    case proto::I32:
    case proto::U32:
    case proto::F32:
      return 4;
    case proto::I64:
    case proto::U64:
    case proto::F64:
      return 8;
    default:
      return 1;
  }
}

uint64_t Bytes(const proto::Signature& signature) {
  return signature.count() * ElementBytes(signature.data_type());
}

uint64_t CountFor(const proto::Signature& signature,
                  const google::protobuf::RepeatedField<uint64_t>& counts, int peer) {
  return peer < counts.size() ? counts[peer] : signature.count();
}

// Tensors of other shapes are not meant to pair element by element.
bool LayoutsDiffer(const proto::Signature& a, const proto::Signature& b) {
  return !a.dim_order().empty() && !b.dim_order().empty() &&
         !std::ranges::equal(a.dim_order(), b.dim_order()) &&
         std::ranges::equal(a.shape(), b.shape());
}

}  // namespace

bool HasRoot(proto::Operation operation) {
  return operation == proto::BROADCAST || operation == proto::REDUCE ||
         operation == proto::GATHER || operation == proto::SCATTER;
}

std::optional<Kind> Difference(const proto::Signature& a, const proto::Signature& b) {
  if (a.operation() != b.operation() && !IsTransfer(a)) return Finding::OP_MISMATCH;
  if (a.at_most() || b.at_most()) {
    const auto& [room, message] = a.at_most() ? std::tie(a, b) : std::tie(b, a);
    // Any message may be packed as bytes, but one of floats is not meant for integers.
    const bool alike = a.data_type() == b.data_type() || ElementBytes(a.data_type()) == 1 ||
                       ElementBytes(b.data_type()) == 1;
    if (alike && Bytes(message) <= Bytes(room)) return std::nullopt;
  }
  const bool sized = !IsRagged(a) && !IsRagged(b) && !a.sizes_unknown() && !b.sizes_unknown();
  const bool bytes_differ = sized && Bytes(a) != Bytes(b);
  const bool reduces = a.reduction() != proto::NO_REDUCTION;
  if (a.data_type() != b.data_type() && (reduces || bytes_differ)) return Finding::DTYPE_MISMATCH;
  if (bytes_differ) return Finding::SIZE_MISMATCH;
  const bool known = a.reduction() != proto::ANY_REDUCTION && b.reduction() != proto::ANY_REDUCTION;
  if (known && a.reduction() != b.reduction()) return Finding::REDUCE_OP_MISMATCH;
  if (HasRoot(a.operation()) && a.peer() != b.peer()) return Finding::ROOT_MISMATCH;
  if (LayoutsDiffer(a, b)) return Finding::LAYOUT_MISMATCH;
  return std::nullopt;
}

bool MayBeSymmetric(const proto::Signature& a, const proto::Signature& b) {
  const auto size = [&](uint32_t dimension) {
    return dimension < static_cast<uint32_t>(a.shape_size()) ? a.shape()[dimension] : 0;
  };
  return std::ranges::equal(a.dim_order(), b.dim_order(), {}, size, size);
}

std::optional<proto::Block> BadBlock(const proto::Signature& sending, int sender,
                                     const proto::Signature& receiving, int receiver) {
  if (sending.operation() == proto::GATHER && receiver != sending.peer()) return std::nullopt;
  if (sending.operation() == proto::SCATTER && sender != sending.peer()) return std::nullopt;
  const uint64_t sent = CountFor(sending, sending.send_counts(), receiver);
  const uint64_t expected = CountFor(receiving, receiving.receive_counts(), sender);
  if (sent * ElementBytes(sending.data_type()) == expected * ElementBytes(receiving.data_type())) {
    return std::nullopt;
  }
  proto::Block block;
  block.set_sender(sender);
  block.set_receiver(receiver);
  block.set_sent(sent);
  block.set_expected(expected);
  return block;
}

}  // namespace rankwatch
