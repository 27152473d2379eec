#include "watchdog/postmortem/flight/form.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "watchdog/wire/calls.h"

namespace rankwatch::flight {
namespace {

constexpr size_t kMaxDimensions = 16;

// Releases spell one operation in many ways. The first word that a name holds decides.
constexpr std::pair<std::string_view, proto::Operation> kOperations[] = {
    {"barrier", proto::BARRIER},
    {"allreduce", proto::ALL_REDUCE},
    {"reducescatter", proto::REDUCE_SCATTER},
    {"allgather", proto::ALL_GATHER},
    {"alltoall", proto::ALL_TO_ALL},
    {"broadcast", proto::BROADCAST},
    {"reduce", proto::REDUCE},
    {"gather", proto::GATHER},
    {"scatter", proto::SCATTER},
    {"send", proto::SEND},
    {"recv", proto::RECV},
};

constexpr std::pair<std::string_view, proto::DataType> kTypes[] = {
    {"Float", proto::F32},  {"BFloat16", proto::BF16},
    {"Half", proto::F16},   {"Double", proto::F64},
    {"Long", proto::I64},   {"Int", proto::I32},
    {"Short", proto::I16},  {"Char", proto::I8},
    {"Byte", proto::U8},    {"Bool", proto::BOOL},
    {"UInt32", proto::U32}, {"Float8_e4m3fn", proto::F8E4M3},
    {"UInt64", proto::U64}, {"Float8_e5m2", proto::F8E5M2},
};

uint64_t Elements(std::span<const Value> tensors, const Document& document) {
  uint64_t total = 0;
  for (const Value& sizes : tensors) {
    uint64_t product = 1;
    for (const Value& size : document.Items(sizes)) product *= size.integer_or(0);
    total += product;
  }
  return total;
}

// The side whose size every member has alike.
Tensors Telling(proto::Operation operation, Tensors inputs, Tensors outputs,
                const Document& document) {
  const auto first = [&](Tensors side) {
    const std::span<const Value> tensors = document.Items(side.sizes);
    return Elements(tensors.first(!tensors.empty()), document);
  };
  // Where each rank has a part of its own size, only the list of all the parts is alike.
  const auto uneven = [&](Tensors parts, Tensors own) {
    return document.Items(own.sizes).size() == 1 &&
           std::ranges::any_of(document.Items(parts.sizes), [&](const Value& part) {
             return Elements({&part, 1}, document) != first(parts);
           });
  };
  switch (operation) {
    case proto::ALL_GATHER:
      return uneven(outputs, inputs) ? outputs : inputs;
    case proto::REDUCE_SCATTER:
      return uneven(inputs, outputs) ? inputs : outputs;
    case proto::RECV:
      return document.Items(outputs.sizes).empty() ? inputs : outputs;
    // Only the root has the larger side, and backends differ in which side that is.
    case proto::GATHER:
    case proto::SCATTER:
      return first(inputs) == 0 || (first(outputs) != 0 && first(outputs) < first(inputs)) ? outputs
                                                                                           : inputs;
    default:
      return inputs;
  }
}

}  // namespace

Name Name::Parse(std::string_view text) {
  Name name = {.on_host = text.starts_with("gloo:"),
               .coalesced = text.ends_with("coalesced"),
               .rewritten = text.starts_with("nccl2:")};
  const std::string words = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"_", ""}});
  for (const auto& [word, operation] : kOperations) {
    if (!absl::StrContains(words, word)) continue;
    name.operation = operation;
    break;
  }
  // Both "0->3" and "0<-3" end in the peer.
  if (IsTransfer(name.operation) &&
      !absl::SimpleAtoi(text.substr(text.find_last_of(">-") + 1), &name.peer)) {
    name.peer = -1;
  }
  return name;
}

Form FormOf(const Name& name, Tensors inputs, Tensors outputs, const Document& document) {
  Form form = {.operation = name.operation, .peer = name.peer};
  if (name.operation == proto::BARRIER || name.operation == proto::UNKNOWN_OPERATION) return form;
  const Tensors side = Telling(name.operation, inputs, outputs, document);
  std::span<const Value> tensors = document.Items(side.sizes);
  if (name.operation == proto::GATHER || name.operation == proto::SCATTER) {
    tensors = tensors.first(!tensors.empty());
  }
  form.count = Elements(tensors, document);
  if (name.operation == proto::ALL_TO_ALL) {
    form.received = Elements(document.Items(outputs.sizes), document);
  } else if (tensors.size() == 1 && document.Items(tensors[0]).size() <= kMaxDimensions) {
    for (const Value& size : document.Items(tensors[0])) form.shape.push_back(size.integer_or(0));
  }
  const std::span<const Value> types = document.Items(side.types);
  for (const auto& [text, type] : kTypes) {
    if (types.empty() || types[0].text() != text) continue;
    form.type = type;
    break;
  }
  return form;
}

}  // namespace rankwatch::flight
