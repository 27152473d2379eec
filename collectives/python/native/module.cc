// The module rankwatch._hook._native: the hook's work at each call and at each step. Its functions
// are described in _native.pyi.

#include "collectives/python/native/calls.h"
#include "collectives/python/native/digests.h"
#include "collectives/python/native/hermetic.h"
#include "collectives/python/native/kernel.h"
#include "collectives/python/native/key_groups.h"
#include "collectives/python/native/links.h"
#include "collectives/python/native/peek.h"
#include "collectives/python/native/routes.h"
#include "collectives/python/native/step_scans.h"
#include "collectives/python/native/values.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::python {
namespace {

template <typename Function>
void Bind(Function*& function, const char* name) {
  const Ref address = Call(Get(links.module, "address_of"_name), Ref(PyUnicode_FromString(name)));
  function = ToPointer<Function*>(ToUnsigned(address));
}

PyObject* Link(PyObject*, PyObject* module) {
  links.module = Share(module).release();
  Bind(links.record_call, "hook_call");
  Bind(links.begin_wait, "hook_begin_wait");
  Bind(links.end_wait, "hook_end_wait");
  return NoneUnlessFailed();
}

PyObject* Forget(PyObject*, PyObject*) {
  Route::ForgetAll();
  ForgetCommunicators();
  ForgetKeyGroups();
  ForgetWorks();
  ForgetCopies();
  return NoneUnlessFailed();
}

PyObject* Shielded(PyObject*, PyObject* args) {
  const Ref rest(PyTuple_GetSlice(args, 1, Size(args)));
  PyObject* function = Item(args, 0);
  const Shield shield;
  return Failed() ? nullptr : PyObject_Call(function, rest, nullptr);
}

PyObject* Guarded(PyObject* module, PyObject* args) {
  PyObject* function = Item(args, 0);
  PyObject* result = function != nullptr ? Shielded(module, args) : nullptr;
  if (result != nullptr || function == nullptr) return result;
  Forgive(function);
  return NoneUnlessFailed();
}

PyObject* NoteCollection(PyObject*, PyObject* args) {
  hermetic_mode.NoteCollection(PyUnicode_CompareWithASCIIString(Item(args, 0), "start") == 0);
  return NoneUnlessFailed();
}

PyObject* LeaveHermeticMode(PyObject*, PyObject* args) {
  static PyMethodDef callback = {"rankwatch_collecting", NoteCollection, METH_VARARGS};
  hermetic_mode = {ToPointer<bool (*)()>(ToUnsigned(Item(args, 0))),
                   ToPointer<void (*)(bool)>(ToUnsigned(Item(args, 1)))};
  return Failed() ? nullptr : PyCFunction_NewEx(&callback, nullptr, nullptr);
}

PyObject* Numbers(PyObject*, PyObject*) {
  const Ref numbers(PyList_New(0));
  for (const auto& [type, name, number] : recorder::kEnumValues) {
    Append(numbers, Ref(Py_BuildValue("ssi", type, name, number)));
  }
  return Failed() ? nullptr : Share(numbers).release();
}

PyObject* Kernel(PyObject*, PyObject* args) {
  PyObject *plan, *forward, *below, *unbox;
  if (!PyArg_UnpackTuple(args, "kernel", 4, 4, &plan, &forward, &below, &unbox)) return nullptr;
  return MakeKernel(plan, forward, below, unbox).release();
}

PyObject* GroupMethod(PyObject*, PyObject* original) { return WrapGroupMethod(original).release(); }
PyObject* Wait(PyObject*, PyObject* original) { return WrapWait(original).release(); }

PyObject* SiteOf(PyObject*, PyObject* frame) {
  const uint64_t site = Route(frame).site();
  return Failed() ? nullptr : Unsigned(site).release();
}

PyObject* ReadVariables(PyObject*, PyObject* args) {
  PyObject* names = Item(args, 2);
  Ref found(PyDict_New());
  if (Failed()) return nullptr;
  const Variables variables(Item(args, 0), IsTrue(Item(args, 1)));
  for (Py_ssize_t i = 0; i < Size(names); ++i) {
    PyObject* name = Item(Item(names, i), 0);
    const Ref value = variables.Read(name, IsTrue(Item(Item(names, i), 1)));
    if (value != nullptr) PyDict_SetItem(found, name, value);
  }
  return Failed() ? nullptr : found.release();
}

PyObject* OrDefault(Ref value, PyObject* fallback) {
  return Failed() ? nullptr : value != nullptr ? value.release() : Share(fallback).release();
}

PyObject* Attributes(PyObject*, PyObject* value) {
  Ref attributes = Layout(value).Attributes();
  return Failed() ? nullptr : attributes != nullptr ? attributes.release() : PyDict_New();
}

PyObject* Stored(PyObject*, PyObject* args) {
  PyObject *value, *name;
  if (!PyArg_UnpackTuple(args, "stored", 2, 2, &value, &name)) return nullptr;
  return OrDefault(Layout(value).Stored(name), "MISSING"_link);
}

PyObject* IsA(PyObject*, PyObject* args) {
  PyObject *value, *kinds;
  if (!PyArg_UnpackTuple(args, "is_a", 2, 2, &value, &kinds)) return nullptr;
  const Ref each = PyTuple_Check(kinds) ? Share(kinds) : Tuple(kinds);
  bool found = false;
  for (Py_ssize_t i = 0; i < Size(each); ++i) {
    found |= PyType_IsSubtype(Py_TYPE(value), reinterpret_cast<PyTypeObject*>(Item(each, i))) != 0;
  }
  return OrDefault(Share(Boolean(found)), nullptr);
}

PyObject* Entries(PyObject*, PyObject* value) {
  return OrDefault(Layout(value).Entries(), Py_None);
}

PyObject* IsReadable(PyObject*, PyObject* tensor) {
  return OrDefault(Share(Boolean(Readable(tensor))), nullptr);
}

PyObject* Rows(PyObject*, PyObject* args) {
  return DigestRows(Item(args, 0), ToNumber(Item(args, 1)), ToNumber(Item(args, 2))).release();
}

PyObject* Halves(PyObject*, PyObject* args) {
  return DigestHalves(Item(args, 0), ToNumber(Item(args, 1))).release();
}

PyObject* Check(PyObject*, PyObject*) {
  CheckCopies();
  return NoneUnlessFailed();
}

PyObject* Search(PyObject*, PyObject* args) {
  return SearchInputs(Item(args, 0), ToNumber(Item(args, 1))).release();
}

PyObject* Unused(PyObject*, PyObject* owners) { return WithoutGradient(owners).release(); }

PyMethodDef functions[] = {{"link", Link, METH_O},
                           {"forget", Forget, METH_NOARGS},
                           {"shielded", Shielded, METH_VARARGS},
                           {"guarded", Guarded, METH_VARARGS},
                           {"numbers", Numbers, METH_NOARGS},
                           {"leave_hermetic_mode", LeaveHermeticMode, METH_VARARGS},
                           {"kernel", Kernel, METH_VARARGS},
                           {"group_method", GroupMethod, METH_O},
                           {"wait", Wait, METH_O},
                           {"site_of", SiteOf, METH_O},
                           {"variables", ReadVariables, METH_VARARGS},
                           {"attributes", Attributes, METH_O},
                           {"stored", Stored, METH_VARARGS},
                           {"entries", Entries, METH_O},
                           {"is_a", IsA, METH_VARARGS},
                           {"readable", IsReadable, METH_O},
                           {"digest_rows", Rows, METH_VARARGS},
                           {"digest_halves", Halves, METH_VARARGS},
                           {"check_copies", Check, METH_NOARGS},
                           {"search_inputs", Search, METH_VARARGS},
                           {"without_gradient", Unused, METH_O},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, -1, functions};

}  // namespace
}  // namespace rankwatch::python

// NOLINTNEXTLINE(bugprone-reserved-identifier)
PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&rankwatch::python::definition); }
