#ifndef COLLECTIVES_RECORDER_HASH_H_
#define COLLECTIVES_RECORDER_HASH_H_

#include <cstdint>
#include <string_view>

namespace rankwatch::recorder {

// Ids must be equal in every process of a job, so these hashes have no seed.

constexpr uint64_t Mix(uint64_t a, uint64_t b) {
  uint64_t x = (a ^ (a >> 32)) * 0x9e3779b97f4a7c15 + b;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Where an address goes in a table of `slots`, a power of two. It takes one multiplication.
inline uint32_t SlotFor(const void* address, uint32_t slots) {
  return (reinterpret_cast<uintptr_t>(address) * 0x9e3779b97f4a7c15 >> 40) & (slots - 1);
}

// FNV-1a. A text may be hashed in pieces, by passing on each result as `hash`.
constexpr uint64_t Hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_HASH_H_
