#ifndef WATCHDOG_POSTMORTEM_FLIGHT_DOCUMENT_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_DOCUMENT_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace rankwatch::flight {

// One of the plain values that pickle and JSON share. A truth value is an integer.
struct Value {
  enum Type : uint8_t { kNone, kInteger, kReal, kText, kList, kDictionary };

  static Value Integer(int64_t number) { return {.type = kInteger, .integer = number}; }
  static Value Real(double number) { return {.type = kReal, .real = number}; }
  static Value Text(std::string_view text) {
    return {.type = kText, .bytes = static_cast<uint32_t>(text.size()), .start = text.data()};
  }

  bool is_container() const { return type >= kList; }
  std::string_view text() const { return type == kText ? std::string_view(start, bytes) : ""; }
  int64_t integer_or(int64_t otherwise) const { return type == kInteger ? integer : otherwise; }

  Type type = kNone;
  uint32_t bytes = 0;
  union {
    int64_t integer = 0;
    double real;
    const char* start;
    size_t container;  // Copies of the value share it.
  };
};

// The containers of one file. Whatever is built here is a tree of bounded depth and, with shared
// parts counted each time, of bounded size, so walking it needs no further care.
class Document {
 public:
  static constexpr int kMaxDepth = 32;
  static constexpr size_t kMaxValues = size_t{16} << 20;
  // Times the file's size. PyTorch shares strings and frames, which comes to less than ten.
  static constexpr uint64_t kMaxExpansion = 100;

  // Starts again, for a file of this size. Values from before are no longer valid.
  void Reset(size_t file_bytes);

  Value NewContainer(Value::Type type);

  // A dictionary takes keys and values in turn. A container that is in another cannot be added to.
  absl::Status Append(Value container, std::span<const Value> values);

  // For text that is not in the file as it stands.
  Value Keep(std::string text) { return Value::Text(texts_.emplace_back(std::move(text))); }

  // Empty for anything but a container.
  std::span<const Value> Items(Value value) const {
    if (!value.is_container()) return {};
    return {items_.data() + containers_[value.container].first, containers_[value.container].size};
  }

  // None if there is no such key, or no dictionary.
  Value Find(Value dictionary, std::string_view key) const;

  size_t containers() const { return containers_.size(); }

  static absl::Status TooManyValues();
  static absl::Status TooDeep();

 private:
  struct Container {
    uint64_t weight = 1;  // About the work of walking it.
    uint32_t first = 0, size = 0, room = 0;
    uint8_t depth = 1;
    bool sealed = false;
  };

  std::vector<Container> containers_;
  std::vector<Value> items_;
  std::deque<std::string> texts_;
  uint64_t max_weight_ = 0;
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_DOCUMENT_H_
