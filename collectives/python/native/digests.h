// Digests of tensors. digests.py says what one is, and makes those that need PyTorch's operators.

#ifndef COLLECTIVES_PYTHON_NATIVE_DIGESTS_H_
#define COLLECTIVES_PYTHON_NATIVE_DIGESTS_H_

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// _native.pyi describes these.
bool Readable(PyObject* tensor);
Ref DigestRows(PyObject* tensor, int64_t start, int64_t end);
Ref DigestHalves(PyObject* tensor, int64_t max_elements);

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_DIGESTS_H_
