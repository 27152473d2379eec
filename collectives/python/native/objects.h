// Python's objects through its stable ABI, as of 3.8.
//
// While an exception is set, each function here does nothing and returns null, zero or false. So
// code reads on after a failure, and asks Failed() before it does what cannot be undone.

#ifndef COLLECTIVES_PYTHON_NATIVE_OBJECTS_H_
#define COLLECTIVES_PYTHON_NATIVE_OBJECTS_H_

#define Py_LIMITED_API 0x03080000
#define PY_SSIZE_T_CLEAN
#include <python3.12/Python.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace rankwatch::python {

// Owns a reference, or none. It is never static, since Python may have ended before it would.
class Ref {
 public:
  Ref() = default;
  explicit Ref(PyObject* owned) : object_(owned) {}
  Ref(const Ref& other) : object_(other.object_) { Py_XINCREF(object_); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  operator PyObject*() const { return object_; }  // NOLINT(google-explicit-constructor)
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

inline bool Failed() { return PyErr_Occurred() != nullptr; }

inline Ref Share(PyObject* object) {
  Py_XINCREF(object);
  return Ref(object);
}

// The Py_RETURN_NONE of these headers takes no reference, which older Pythons need.
inline PyObject* NoneUnlessFailed() { return Failed() ? nullptr : Share(Py_None).release(); }

inline PyObject* TypeOf(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)); }
inline uint64_t Address(const void* object) { return reinterpret_cast<uintptr_t>(object); }

template <typename Pointer>
Pointer ToPointer(uint64_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <size_t kSize>
struct Literal {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Literal(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize];
};

// An interned string.
template <Literal kText>
PyObject* operator""_name() {
  static constinit PyObject* name = nullptr;
  if (name == nullptr) [[unlikely]]
    name = PyUnicode_InternFromString(kText.text);
  return name;
}

inline Ref Get(PyObject* object, PyObject* name) {
  return Ref(Failed() ? nullptr : PyObject_GetAttr(object, name));
}

inline void Set(PyObject* object, PyObject* name, PyObject* value) {
  if (!Failed()) PyObject_SetAttr(object, name, value);
}

template <typename... Objects>
Ref Call(PyObject* function, const Objects&... args) {
  if (Failed()) return {};
  return Ref(PyObject_CallFunctionObjArgs(function, static_cast<PyObject*>(args)..., nullptr));
}

template <typename... Objects>
Ref CallMethod(PyObject* object, PyObject* name, const Objects&... args) {
  if (Failed()) return {};
  return Ref(PyObject_CallMethodObjArgs(object, name, static_cast<PyObject*>(args)..., nullptr));
}

template <typename... Objects>
Ref Tuple(const Objects&... items) {
  return Ref(Failed() ? nullptr : PyTuple_Pack(sizeof...(items), static_cast<PyObject*>(items)...));
}

inline Ref Number(int64_t value) { return Ref(PyLong_FromLongLong(value)); }
inline Ref Unsigned(uint64_t value) { return Ref(PyLong_FromUnsignedLongLong(value)); }
inline PyObject* Boolean(bool value) { return value ? Py_True : Py_False; }

inline int64_t ToNumber(PyObject* number) { return Failed() ? 0 : PyLong_AsLongLong(number); }
inline uint64_t ToUnsigned(PyObject* number) {
  return Failed() ? 0 : PyLong_AsUnsignedLongLongMask(number);
}
inline Py_hash_t Hash(PyObject* value) { return Failed() ? 0 : PyObject_Hash(value); }
inline bool IsTrue(PyObject* value) { return !Failed() && PyObject_IsTrue(value) > 0; }

// Of a list or a tuple. The item is borrowed.
inline Py_ssize_t Size(PyObject* sequence) {
  if (Failed()) return 0;
  return PyList_Check(sequence) ? PyList_Size(sequence) : std::max(PyTuple_Size(sequence), 0L);
}
inline PyObject* Item(PyObject* sequence, Py_ssize_t index) {
  if (Failed()) return nullptr;
  return PyList_Check(sequence) ? PyList_GetItem(sequence, index)
                                : PyTuple_GetItem(sequence, index);
}

// Borrowed from a dictionary, and null if it is not there.
inline PyObject* Find(PyObject* dictionary, PyObject* key) {
  return Failed() ? nullptr : PyDict_GetItemWithError(dictionary, key);
}

inline void Append(PyObject* list, PyObject* item) {
  if (!Failed()) PyList_Append(list, item);
}

// Takes the exception that is set, if any, and sets it again at the end unless there is a newer
// one.
class SetAside {
 public:
  SetAside() { PyErr_Fetch(&type_, &value_, &traceback_); }
  SetAside(const SetAside&) = delete;
  ~SetAside() {
    if (type_ != nullptr && !Failed()) {
      PyErr_Restore(type_, value_, traceback_);
    } else {
      Drop();
    }
  }

  PyObject* exception() {
    PyErr_NormalizeException(&type_, &value_, &traceback_);
    if (traceback_ != nullptr) PyException_SetTraceback(value_, traceback_);
    return value_;
  }

  void Drop() {
    for (PyObject** part : {&type_, &value_, &traceback_}) Py_CLEAR(*part);
  }

 private:
  PyObject *type_, *value_, *traceback_;
};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_OBJECTS_H_
