#include "collectives/host/reduction.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>

namespace rankwatch::host {
namespace {

// Calls `visit` with a value of the element type.
template <typename Visitor>
void WithType(ncclDataType_t type, Visitor visit) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in type.
  // clang-format off
  switch (type) {
    case ncclInt8: return visit(int8_t{});
    case ncclUint8: return visit(uint8_t{});
    case ncclInt32: return visit(int32_t{});
    case ncclUint32: return visit(uint32_t{});
    case ncclInt64: return visit(int64_t{});
    case ncclUint64: return visit(uint64_t{});
    case ncclFloat16: return visit(__half{});
    case ncclFloat32: return visit(float{});
    case ncclFloat64: return visit(double{});
    case ncclBfloat16: return visit(__nv_bfloat16{});
    case ncclFloat8e4m3: return visit(__nv_fp8_e4m3{});
    case ncclFloat8e5m2: return visit(__nv_fp8_e5m2{});
    default: return;
  }
  // clang-format on
  // NOLINTEND(bugprone-branch-clone)
}

// The type in which values are compared and divided. Narrow floats have no host arithmetic.
template <typename T>
using Value = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// The type in which they are added and multiplied. Integers wrap around, as on a GPU.
template <typename T>
using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, Value<T>>;

template <typename Wide, typename T, typename Combine>
void Fold(const T* parts, int ranks, size_t count, T* result, Combine combine) {
  std::copy_n(parts, count, result);
  for (int rank = 1; rank < ranks; ++rank) {
    const T* part = parts + rank * count;
    for (size_t i = 0; i < count; ++i) {
      result[i] = static_cast<T>(combine(static_cast<Wide>(result[i]), static_cast<Wide>(part[i])));
    }
  }
}

}  // namespace

size_t ElementBytes(ncclDataType_t type) {
  size_t bytes = 0;
  WithType(type, [&](auto element) { bytes = sizeof element; });
  return bytes;
}

void Reduce(const void* parts, int ranks, size_t count, ncclDataType_t type, ncclRedOp_t op,
            void* result) {
  WithType(type, [&]<typename T>(T) {
    const T* in = static_cast<const T*>(parts);
    T* out = static_cast<T*>(result);
    if (op == ncclMax) return Fold<Value<T>>(in, ranks, count, out, std::ranges::max);
    if (op == ncclMin) return Fold<Value<T>>(in, ranks, count, out, std::ranges::min);
    if (op == ncclProd) return Fold<Ring<T>>(in, ranks, count, out, std::multiplies());
    Fold<Ring<T>>(in, ranks, count, out, std::plus());
    for (size_t i = 0; op == ncclAvg && i < count; ++i) {
      out[i] = static_cast<T>(static_cast<Value<T>>(out[i]) / static_cast<Value<T>>(ranks));
    }
  });
}

void Scale(void* data, size_t count, ncclDataType_t type, const void* factor) {
  WithType(type, [&]<typename T>(T) {
    T* values = static_cast<T*>(data);
    for (size_t i = 0; i < count; ++i) {
      values[i] = static_cast<T>(static_cast<Ring<T>>(values[i]) *
                                 static_cast<Ring<T>>(*static_cast<const T*>(factor)));
    }
  });
}

}  // namespace rankwatch::host
