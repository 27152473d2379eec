#include "watchdog/postmortem/flight/document.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rankwatch::flight {

void Document::Reset(size_t file_bytes) {
  containers_.clear();
  items_.clear();
  texts_.clear();
  max_weight_ = kMaxExpansion * std::max<size_t>(file_bytes, 4096);
}

Value Document::NewContainer(Value::Type type) {
  containers_.emplace_back();
  return {.type = type, .container = containers_.size() - 1};
}

absl::Status Document::Append(Value container, std::span<const Value> values) {
  Container& into = containers_[container.container];
  for (const Value& value : values) {
    if (!value.is_container()) {
      into.weight += 1 + value.bytes / 16;
      continue;
    }
    Container& inner = containers_[value.container];
    inner.sealed = true;
    into.weight += inner.weight;
    into.depth = std::max<int>(into.depth, inner.depth + 1);
    if (into.sealed || into.weight > max_weight_) break;
  }
  if (into.sealed) return absl::FailedPreconditionError("it has a container that holds itself");
  if (into.depth > kMaxDepth) return TooDeep();
  if (into.weight > max_weight_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it would expand to more than ", kMaxExpansion, " times its size"));
  }
  const size_t size = into.size + values.size();
  if (size > into.room) {
    const size_t room = std::max<size_t>(size, 2 * size_t{into.size});
    if (items_.size() + containers_.size() + room > kMaxValues) return TooManyValues();
    const size_t old = std::exchange(into.first, items_.size());
    into.room = room;
    if (into.size == 0) {
      items_.insert(items_.end(), values.begin(), values.end());
      into.size = size;
      return absl::OkStatus();
    }
    items_.resize(items_.size() + room);
    std::copy_n(items_.begin() + old, into.size, items_.begin() + into.first);
  }
  std::ranges::copy(values, items_.begin() + into.first + into.size);
  into.size = size;
  return absl::OkStatus();
}

Value Document::Find(Value dictionary, std::string_view key) const {
  const std::span<const Value> items = Items(dictionary);
  for (size_t i = 0; dictionary.type == Value::kDictionary && i + 1 < items.size(); i += 2) {
    if (items[i].text() == key) return items[i + 1];
  }
  return {};
}

absl::Status Document::TooManyValues() {
  return absl::ResourceExhaustedError(
      absl::StrCat("it has more than the limit of ", kMaxValues >> 20, " million values"));
}

absl::Status Document::TooDeep() {
  return absl::ResourceExhaustedError(
      absl::StrCat("it is nested more than ", kMaxDepth, " levels deep"));
}

}  // namespace rankwatch::flight
