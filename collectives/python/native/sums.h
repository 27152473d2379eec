// The digest of memory on the host. To run PyTorch's operators for it would cost more than the sum.

#ifndef COLLECTIVES_PYTHON_NATIVE_SUMS_H_
#define COLLECTIVES_PYTHON_NATIVE_SUMS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rankwatch::python {

// The memory need not be aligned.
template <typename Integer>
Integer SumOf(const void* first, size_t count) {
  constexpr size_t kLanes = 64 / sizeof(Integer);  // A loop of a fixed length is vectorised.
  const auto at = [&](size_t i) {
    Integer value;
    std::memcpy(&value, static_cast<const char*>(first) + i * sizeof value, sizeof value);
    return value;
  };
  Integer lanes[kLanes] = {}, sum = 0;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += at(i + lane);
  }
  for (; i < count; ++i) sum += at(i);
  for (const Integer lane : lanes) sum += lane;
  return sum;
}

inline uint64_t SumIntegers(const void* first, size_t count, size_t bytes_each) {
  switch (bytes_each) {
    case 1:
      return SumOf<uint8_t>(first, count);
    case 2:
      return SumOf<uint16_t>(first, count);
    case 4:
      return SumOf<uint32_t>(first, count);
    default:
      return SumOf<uint64_t>(first, count);
  }
}

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_SUMS_H_
