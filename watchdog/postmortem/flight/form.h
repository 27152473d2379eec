#ifndef WATCHDOG_POSTMORTEM_FLIGHT_FORM_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_FORM_H_

#include <cstdint>
#include <string_view>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "proto/events.pb.h"
#include "watchdog/postmortem/flight/document.h"

namespace rankwatch::flight {

// What an entry does, and where. A loop's entries share a few of these.
struct Form {
  proto::Operation operation = proto::UNKNOWN_OPERATION;
  proto::DataType type = proto::UNKNOWN_TYPE;
  uint64_t count = 0;
  uint64_t received = 0;  // Of an all-to-all, whose `count` is what the rank sends.
  absl::InlinedVector<uint32_t, 4> shape;
  int peer = -1;  // A rank of the group. Dumps do not hold roots.
  uint64_t site = 0;
  uint32_t group = 0;  // Among the dump's own.

  auto call() const { return std::tie(operation, type, count, received, shape, peer, site); }
  auto fields() const { return std::tuple(call(), group); }
  bool operator==(const Form& other) const { return fields() == other.fields(); }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Form& form) {
    return Hash::combine(std::move(hash), form.operation, form.count, form.received, form.peer,
                         form.site, form.group);
  }
};

// What a profiling name, such as "nccl:send 0->3", says.
struct Name {
  static Name Parse(std::string_view text);

  proto::Operation operation = proto::UNKNOWN_OPERATION;
  int peer = -1;
  bool on_host = false;
  bool coalesced = false;
  bool rewritten = false;  // Of the NCCL backend of PyTorch 2.16.
};

// An entry's lists of sizes and of types, with an item for each tensor.
struct Tensors {
  Value sizes, types;
};

Form FormOf(const Name& name, Tensors inputs, Tensors outputs, const Document& document);

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_FORM_H_
