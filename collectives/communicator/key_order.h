#ifndef RANKWATCH_KEY_ORDER_H_
#define RANKWATCH_KEY_ORDER_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch::internal {

using Keys = std::vector<std::string>;

// FNV-1a, which unlike std::hash is the same in every process.
inline uint64_t HashOfKeys(std::span<const std::string> keys) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const std::string& key : keys) {
    for (const char c : std::string_view(key.c_str(), key.size() + 1)) {
      hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
    }
  }
  return hash;
}

// Every key of the lists, in an order that each list follows. It is empty if there is none.
inline Keys OneOrder(std::vector<Keys> lists) {
  Keys order;
  const auto can_be_next = [&](const Keys& list) {
    return std::ranges::none_of(lists, [&](const Keys& other) {
      return std::find(other.begin() + 1, other.end(), list.front()) != other.end();
    });
  };
  while (std::erase(lists, Keys()), !lists.empty()) {
    const auto next = std::ranges::find_if(lists, can_be_next);
    if (next == lists.end()) return {};
    order.push_back(next->front());
    for (Keys& list : lists) std::erase(list, order.back());
  }
  return order;
}

}  // namespace rankwatch::internal

#endif  // RANKWATCH_KEY_ORDER_H_
