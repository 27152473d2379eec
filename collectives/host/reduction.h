#ifndef COLLECTIVES_HOST_REDUCTION_H_
#define COLLECTIVES_HOST_REDUCTION_H_

#include <nccl.h>

#include <cstddef>

namespace rankwatch::host {

// Returns zero for a number that is not a type.
size_t ElementBytes(ncclDataType_t type);

// `parts` holds `count` elements from each of `ranks` ranks. They are combined in rank order, so
// every rank gets the same bits on every run. `op` is one of the built-in reductions.
void Reduce(const void* parts, int ranks, size_t count, ncclDataType_t type, ncclRedOp_t op,
            void* result);

// Multiplies `count` elements by one of the same type.
void Scale(void* data, size_t count, ncclDataType_t type, const void* factor);

}  // namespace rankwatch::host

#endif  // COLLECTIVES_HOST_REDUCTION_H_
