// Finds NaN and infinity in what a rank puts into a small sum or mean, without waiting for the GPU.

#ifndef COLLECTIVES_PYTHON_NATIVE_VALUES_H_
#define COLLECTIVES_PYTHON_NATIVE_VALUES_H_

#include "collectives/journal/format.h"
#include "collectives/python/native/calls.h"
#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// Where a tensor's values are.
struct Memory {
  bool on_host;
  int gpu;  // -1 unless it is CUDA's.
};

// Call before the reduction, which overwrites the tensor. `keys` is a recorder.DefinedKeys.
void InspectSummands(const journal::Call& call, const Waitable& wait, PyObject* keys,
                     PyObject* tensor, Memory memory);

// Looks at the values that have arrived from a GPU since the last time.
void CheckCopies();

void ForgetCopies();

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_VALUES_H_
