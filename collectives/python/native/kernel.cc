#include "collectives/python/native/kernel.h"

#include <cstring>

#include "collectives/python/native/calls.h"
#include "collectives/python/native/hermetic.h"
#include "collectives/python/native/links.h"
#include "collectives/python/native/signature.h"

namespace rankwatch::python {
namespace {

constexpr Py_ssize_t kMaxWorks = 4096;

// It is never freed, since a kernel is never taken out.
struct Kernel {
  Operator op;
  PyObject* forward;
  PyObject* below;
  PyObject* unbox;
  PyObject* last_keys;  // A pair: the last set of dispatch keys, and those of them in `below`.
};

// A call of a ProcessGroup's method from Python. The dispatcher shows its group, options and Work
// only in boxes, which are slow to open, and in older releases cannot be opened.
struct MethodCall {
  PyObject* args;
  PyFrameObject* frame;
  int kernels = 0;
  Recorded last;
};

constinit thread_local MethodCall* method_call = nullptr;

// By a Work's address: a weak reference to it, its communicator, and the bytes of its Waitable. To
// hold the Work would keep its tensors alive.
constinit PyObject* works = nullptr;

// A wait for one call on a communicator is taken to be for those before it too, as it is on NCCL.
void SettleAsyncCalls(const Recorded& call) {
  if (IsTrue("async_calls"_link)) {
    CallHook("settle_async_calls"_link, call.communicator, call.wait.ToPython());
  }
}

void AfterWait(Recorded& call) {
  AwaitAtGate(call);
  SettleAsyncCalls(call);
  if (Get("steps"_link, "with_closure"_name) != Py_None) CallHook("after_wait"_link);
}

PyObject* OptionsOf(const MethodCall& method) {
  PyObject* last = Item(method.args, Size(method.args) - 1);
  return Size(method.args) > 2 && PyObject_HasAttr(TypeOf(last), "reduceOp"_name) ? last : nullptr;
}

void Before(const Kernel& kernel, PyObject* args, const MethodCall* method, Recorded& call) {
  const WithoutTorchFunction quiet;
  const Operator& op = kernel.op;
  const Ref group =
      method != nullptr ? Share(Item(method->args, 0)) : Call(kernel.unbox, Item(args, op.group));
  if (Failed() || group == Py_None) return;
  PyObject* options = method != nullptr && op.reduce_op >= 0 ? OptionsOf(*method) : nullptr;
  Record({op, args, group, options, method != nullptr}, call);
  if (call.wait.member == 0) return;
  // Callers in C++ wait where the hook cannot see, but always before the update.
  if (method == nullptr ||
      (op.async_op >= 0 && op.async_op < Size(args) && !IsTrue(Item(args, op.async_op))) ||
      InBackward()) {
    AwaitAtGate(call);
  }
  if (method == nullptr) SettleAsyncCalls(call);
  if (method != nullptr && IsTrue("HOLD_EACH_CALL"_link)) {
    CallHook("hold"_link, call.wait.ToPython(), reinterpret_cast<PyObject*>(method->frame));
  }
}

// To make a set of keys costs more than to compare two, and most calls come with the same.
Ref KeysBelow(Kernel& kernel, PyObject* keys) {
  Ref last = Share(kernel.last_keys);
  if (last == nullptr || PyObject_RichCompareBool(keys, Item(last, 0), Py_EQ) == 0) {
    last = Tuple(keys, Ref(PyNumber_And(keys, kernel.below)));
    const Ref replaced(std::exchange(kernel.last_keys, Share(last).release()));
  }
  return Share(Item(last, 1));
}

PyObject* Forward(Kernel& kernel, PyObject* args, PyObject* kwargs) {
  if (kernel.below == Py_None) return PyObject_Call(kernel.forward, args, kwargs);
  const Py_ssize_t size = Size(args);
  Ref keyset = KeysBelow(kernel, Item(args, 0));
  const Ref forwarded(Failed() ? nullptr : PyTuple_New(size));
  if (Failed()) return nullptr;
  PyTuple_SetItem(forwarded, 0, keyset.release());
  for (Py_ssize_t i = 1; i < size; ++i)
    PyTuple_SetItem(forwarded, i, Share(Item(args, i)).release());
  return PyObject_Call(kernel.forward, forwarded, kwargs);
}

// The backend may or may not have counted the call, so none after it can be compared.
void Abandon(const Recorded& call, bool raised_to_job) {
  if (call.communicator == nullptr || !Failed()) return;
  SetAside failure;
  CallHook("abandon"_link, call.communicator, raised_to_job ? failure.exception() : Py_None);
}

PyObject* RunKernel(PyObject* self, PyObject* args, PyObject* kwargs) {
  Kernel& kernel = *static_cast<Kernel*>(PyCapsule_GetPointer(self, nullptr));
  hermetic_mode.Leave();
  // A dispatch mode or a subclass that comes in between may make other calls than it was given.
  MethodCall* outer = method_call;
  const bool direct = outer != nullptr && outer->frame == PyEval_GetFrame();
  Recorded call;
  Before(kernel, args, direct ? outer : nullptr, call);
  if (Failed()) {
    Abandon(call, /*raised_to_job=*/false);
    if (!Forgive("the recording of a call"_name)) {
      Abandon(call, /*raised_to_job=*/true);
      return nullptr;
    }
    links.end_wait(false);
    call = {};
  }

  method_call = nullptr;
  Ref result(Forward(kernel, args, kwargs));
  method_call = outer;
  Abandon(call, /*raised_to_job=*/true);
  if (result == nullptr || call.communicator == nullptr) return result.release();

  // On NCCL it is a stream that waits from here on.
  if (direct || Get(call.communicator, "nccl"_name) != Py_None) links.end_wait(false);
  if (outer != nullptr) {
    ++outer->kernels;
    outer->last = std::move(call);
  }
  return Forgive("the recording of a call"_name) ? result.release() : nullptr;
}

void ExpectWait(PyObject* work, const Recorded& call) {
  if (works == nullptr) works = PyDict_New();
  if (Failed()) return;
  if (PyDict_Size(works) >= kMaxWorks) PyDict_Clear(works);
  const Ref wait(
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&call.wait), sizeof call.wait));
  const Ref key = Unsigned(Address(work));
  const Ref entry = Tuple(Ref(PyWeakref_NewRef(work, nullptr)), call.communicator, wait);
  if (!Failed()) PyDict_SetItem(works, key, entry);
}

Recorded TakeExpected(PyObject* work) {
  if (works == nullptr) return {};
  const Ref key = Unsigned(Address(work));
  const Ref entry = Share(Find(works, key));
  if (entry == nullptr || PyDict_DelItem(works, key) != 0) return {};
  if (PyWeakref_GetObject(Item(entry, 0)) != work) return {};
  Recorded call = {Share(Item(entry, 1))};
  std::memcpy(&call.wait, PyBytes_AsString(Item(entry, 2)), sizeof call.wait);
  return call;
}

PyObject* RunGroupMethod(PyObject* original, PyObject* args, PyObject* kwargs) {
  MethodCall method = {args, PyEval_GetFrame()};
  MethodCall* outer =
      std::exchange(method_call, Size(args) > 0 && method.frame ? &method : nullptr);
  Ref result(PyObject_Call(original, args, kwargs));
  method_call = outer;
  if (result == nullptr || method.kernels != 1) return result.release();
  if (method.last.wait.member != 0) {
    result == Py_None ? AfterWait(method.last) : ExpectWait(result, method.last);
  }
  if (!Forgive("the recording of a call"_name)) return nullptr;
  // These are the job's own calls in all but name, so their errors are the job's.
  if (method.last.repaired) CallHook("after_reduction"_link, result);
  return Failed() ? nullptr : result.release();
}

PyObject* RunWait(PyObject* original, PyObject* args, PyObject* kwargs) {
  Recorded call = Size(args) > 0 ? TakeExpected(Item(args, 0)) : Recorded();
  if (!Forgive("a wait"_name)) return nullptr;
  const Waitable& wait = call.wait;
  if (wait.member == 0) return PyObject_Call(original, args, kwargs);

  const bool timed = Size(args) > 1 || (kwargs != nullptr && PyDict_Size(kwargs) > 0);
  links.begin_wait(wait.member, wait.operation, wait.sequence, wait.peer, wait.tag, wait.site,
                   !timed);
  Ref result(PyObject_Call(original, args, kwargs));
  links.end_wait(result == nullptr && PyErr_ExceptionMatches(PyExc_Exception));
  if (result == nullptr) return nullptr;
  AfterWait(call);
  return Forgive("a wait"_name) ? result.release() : nullptr;
}

// The function is named and described as `original` is, and like it is never freed.
Ref Function(PyCFunctionWithKeywords run, PyObject* self, PyObject* original) {
  const auto text = [&](PyObject* name) -> const char* {
    const Ref value = Get(original, name);
    if (Failed() || !PyUnicode_Check(value)) return "";
    PyObject* bytes = PyUnicode_AsUTF8String(value);
    return bytes != nullptr ? PyBytes_AsString(bytes) : "";
  };
  auto* definition = static_cast<PyMethodDef*>(PyMem_Malloc(sizeof(PyMethodDef)));
  if (definition == nullptr) return Ref(PyErr_NoMemory());
  *definition = {text("__name__"_name),
                 reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)),  // NOLINT
                 METH_VARARGS | METH_KEYWORDS, text("__doc__"_name)};
  return Ref(Failed() ? nullptr : PyCFunction_NewEx(definition, self, nullptr));
}

}  // namespace

Ref MakeKernel(PyObject* plan, PyObject* forward, PyObject* below, PyObject* unbox) {
  auto* kernel = static_cast<Kernel*>(PyMem_Malloc(sizeof(Kernel)));
  if (kernel == nullptr) return Ref(PyErr_NoMemory());
  *kernel = {Operator::From(plan), Share(forward).release(), Share(below).release(),
             Share(unbox).release()};
  return Function(RunKernel, Ref(PyCapsule_New(kernel, nullptr, nullptr)), forward);
}

Ref WrapGroupMethod(PyObject* original) { return Function(RunGroupMethod, original, original); }
Ref WrapWait(PyObject* original) { return Function(RunWait, original, original); }

void ForgetWorks() { Py_CLEAR(works); }

}  // namespace rankwatch::python
