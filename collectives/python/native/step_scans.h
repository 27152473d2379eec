// What the hook looks through at every step.

#ifndef COLLECTIVES_PYTHON_NATIVE_STEP_SCANS_H_
#define COLLECTIVES_PYTHON_NATIVE_STEP_SCANS_H_

#include <cstdint>

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// These are described in _native.pyi.
Ref SearchInputs(PyObject* inputs, int64_t budget);
Ref WithoutGradient(PyObject* owners);

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_STEP_SCANS_H_
