// What the extension uses of the hook's Python and of the preloaded library.

#ifndef COLLECTIVES_PYTHON_NATIVE_LINKS_H_
#define COLLECTIVES_PYTHON_NATIVE_LINKS_H_

#include "collectives/python/native/objects.h"
#include "collectives/recorder/hook.h"

namespace rankwatch::python {

struct Links {
  PyObject* module;  // rankwatch._hook.links
  decltype(&rankwatch_hook_call) record_call;
  decltype(&rankwatch_hook_begin_wait) begin_wait;
  decltype(&rankwatch_hook_end_wait) end_wait;
};

inline constinit Links links = {};

// The object of this name in links.py.
template <Literal kText>
PyObject* operator""_link() {
  static constinit PyObject* object = nullptr;
  if (object == nullptr) [[unlikely]]
    object = Get(links.module, operator""_name < kText>()).release();
  return object;
}

// While it lives, reading a tensor's attributes runs none of the job's code.
class WithoutTorchFunction {
 public:
  WithoutTorchFunction() : guard_(Call("DisableTorchFunction"_link)) {
    if (CallMethod(guard_, "__enter__"_name) == nullptr) guard_ = Ref();
  }
  WithoutTorchFunction(const WithoutTorchFunction&) = delete;
  ~WithoutTorchFunction() {
    const SetAside failure;
    if (guard_ != nullptr) CallMethod(guard_, "__exit__"_name, Py_None, Py_None, Py_None);
  }

 private:
  Ref guard_;
};

// While it lives, Python runs out of sight of torch.compile and of `__torch_function__`.
class Shield {
 public:
  Shield() : callback_(Call("set_eval_frame"_link, Py_None)) {}
  Shield(const Shield&) = delete;
  ~Shield() {
    if (callback_ == nullptr || callback_ == Py_None) return;
    const SetAside failure;
    Call("set_eval_frame"_link, callback_);
  }

 private:
  Ref callback_;
  WithoutTorchFunction quiet_;
};

// Calls a Python function of the hook.
template <typename... Objects>
Ref CallHook(PyObject* function, const Objects&... args) {
  const Shield shield;
  return Call(function, args...);
}

// Reports and clears a failure of the hook's own in `part`, which is a text or a function, so that
// the job goes on. Returns false if an exception is still set, because it is the job's.
inline bool Forgive(PyObject* part) {
  if (!Failed()) return true;
  SetAside failure;
  if (!IsTrue(CallHook("forgive"_link, failure.exception(), part))) return false;
  failure.Drop();
  return true;
}

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_LINKS_H_
