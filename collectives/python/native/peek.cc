#include "collectives/python/native/peek.h"

#include "collectives/python/native/cache.h"
#include "collectives/python/native/links.h"

namespace rankwatch::python {
namespace {

constinit Cache<4096> layouts;

}  // namespace

Layout::Layout(PyObject* value) : value_(value) {
  if (Failed()) return;
  // A layout keeps no class alive, so another may have come to its address.
  PyObject* type = TypeOf(value);
  fields_ = layouts.Find(Address(type));
  if (fields_ == nullptr || PyWeakref_GetObject(Item(fields_, 0)) != type) {
    fields_ = layouts.Keep(Address(type), CallHook("layout_of"_link, type));
  }
}

Ref Layout::Attributes() const {
  if (!IsTrue(Item(fields_, 2))) return {};
  Ref attributes(PyObject_GenericGetAttr(value_, "__dict__"_name));
  return attributes != nullptr && PyDict_CheckExact(attributes) ? attributes : Ref();
}

Ref Layout::Stored(PyObject* name) const {
  const Ref attributes = Attributes();
  if (attributes == nullptr) return {};
  if (PyObject* found = Find(attributes, name)) return Share(found);
  PyObject* modules = Find(attributes, "_modules"_name);
  return Share(modules != nullptr && PyDict_Check(modules) ? Find(modules, name) : nullptr);
}

Ref Layout::Entries() const {
  if (Failed()) return {};
  if (PyDict_Check(value_)) return Share(value_);
  const Ref entries = IsTrue(Item(fields_, 3)) ? Stored(Item(fields_, 3)) : Ref();
  return entries != nullptr && PyDict_Check(entries) ? entries : Ref();
}

bool HasOwnOrder(PyObject* dictionary) {
  if (Failed() || TypeOf(dictionary) != "OrderedDict"_link) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dictionary, &at, &key, nullptr);) {
    if (!PyUnicode_CheckExact(key)) return false;
  }
  return true;
}

Variables::Variables(PyObject* frame, bool in_function)
    : frame_(frame), in_function_(in_function), locals_(Get(frame, "f_locals"_name)) {}

Variables::~Variables() {
  // Before Python 3.13, that dictionary stays with the frame, and would keep its tensors alive. A
  // debugger may be using it.
  if (locals_ == nullptr || !in_function_ || !PyDict_CheckExact(locals_)) return;
  const SetAside failure;
  if (Get(frame_, "f_trace"_name) == Py_None) PyDict_Clear(locals_);
}

Ref Variables::Read(PyObject* name, bool may_be_global) const {
  if (Failed()) return {};
  if (PyDict_Check(locals_)) {
    if (PyObject* found = Find(locals_, name)) return Share(found);
  } else if (in_function_ && PySequence_Contains(locals_, name) > 0) {
    return Ref(PyObject_GetItem(locals_, name));
  }
  return may_be_global ? Share(Find(Get(frame_, "f_globals"_name), name)) : Ref();
}

}  // namespace rankwatch::python
