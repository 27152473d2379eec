// Reads the job's objects without running any of its code.

#ifndef COLLECTIVES_PYTHON_NATIVE_PEEK_H_
#define COLLECTIVES_PYTHON_NATIVE_PEEK_H_

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// A peek.Layout: what Python has found out about a class.
class Layout {
 public:
  explicit Layout(PyObject* value);

  // Each is borrowed, and null after a failure.
  PyObject* form() const { return Item(fields_, 1); }
  PyObject* field_names() const { return Item(fields_, 4); }
  PyObject* slots() const { return Item(fields_, 5); }

  // Each is null if the value has no such thing.
  Ref Attributes() const;
  Ref Stored(PyObject* name) const;  // In its own dictionary, or among its submodules.
  Ref Entries() const;               // The dictionary of a dictionary, UserDict or ModuleDict.

 private:
  PyObject* value_;
  Ref fields_;
};

// Whether it is an OrderedDict whose order can be had without hashing a key of the job's.
bool HasOwnOrder(PyObject* dictionary);

// Calls `visit` with each key and value in the dictionary's own order, until it returns false.
template <typename Visit>
void ForEachEntry(PyObject* dictionary, Visit visit) {
  if (HasOwnOrder(dictionary)) {
    const Ref keys(PySequence_Tuple(dictionary));
    for (Py_ssize_t i = 0; i < Size(keys); ++i) {
      const Ref value = Share(Find(dictionary, Item(keys, i)));
      if (value == nullptr || !visit(Item(keys, i), value)) return;
    }
    return;
  }
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; !Failed() && PyDict_Next(dictionary, &at, &key, &value);) {
    if (!visit(Share(key), Share(value))) return;
  }
}

// The variables that a frame can see.
class Variables {
 public:
  Variables(PyObject* frame, bool in_function);
  Variables(const Variables&) = delete;
  ~Variables();

  // Null if it has no value.
  Ref Read(PyObject* name, bool may_be_global) const;

 private:
  PyObject* frame_;
  bool in_function_;
  Ref locals_;
};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_PEEK_H_
