// What stands between PyTorch and its backends. Nothing here has a Python frame.

#ifndef COLLECTIVES_PYTHON_NATIVE_KERNEL_H_
#define COLLECTIVES_PYTHON_NATIVE_KERNEL_H_

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// These are described in _native.pyi.
Ref MakeKernel(PyObject* plan, PyObject* forward, PyObject* below, PyObject* unbox);
Ref WrapGroupMethod(PyObject* original);
Ref WrapWait(PyObject* original);

void ForgetWorks();

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_KERNEL_H_
