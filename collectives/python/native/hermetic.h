// PyTorch 2.0 to 2.2 runs a Python kernel in "hermetic" mode, in which tensors do not know their
// Python objects. An object that is freed then leaves its tensor with a dangling pointer. So the
// hook's kernels leave that mode at once, and so does a garbage collection that starts in it.

#ifndef COLLECTIVES_PYTHON_NATIVE_HERMETIC_H_
#define COLLECTIVES_PYTHON_NATIVE_HERMETIC_H_

namespace rankwatch::python {

// The functions of c10::impl::HermeticPyObjectTLS, or null in other releases.
struct HermeticMode {
  bool (*get)();
  void (*set)(bool);

  // PyTorch puts the thread's earlier mode back once it has freed the kernel's result.
  void Leave() const {
    if (set != nullptr) set(false);
  }

  // Call at the start and at the end of each collection.
  void NoteCollection(bool starts) const {
    static constinit thread_local bool interrupted = false;
    if (starts) interrupted = get();
    if (interrupted) set(!starts);
  }
};

inline constinit HermeticMode hermetic_mode = {};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_HERMETIC_H_
