#ifndef COLLECTIVES_PYTHON_NATIVE_ROUTES_H_
#define COLLECTIVES_PYTHON_NATIVE_ROUTES_H_

#include <cstdint>

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// The frames from one up to the user's first few, and the routes.Plan that Python made when it
// first saw their instructions.
class Route {
 public:
  // `frame` may be null or None.
  explicit Route(PyObject* frame);

  uint64_t site() const { return ToUnsigned(Item(plan_, 1)); }
  bool mentions_gradients() const { return IsTrue(Item(plan_, 3)); }
  PyObject* async_call() const { return Item(plan_, 6); }  // An unawaited.AsyncCall, or None.
  bool by_autograd() const { return IsTrue(Item(plan_, 7)); }

  // For a call in a backward pass, which was started at `of_pass`.
  uint64_t SiteInBackward(uint64_t of_pass) const;

  // Returns a recorder.DefinedKeys. Python is asked only if the variables that it would read hold
  // something new, or something other than strings and containers of them.
  Ref ReadKeys(bool reduces) const;

  static void ForgetAll();

 private:
  static constexpr int kMaxFrames = 64;
  static constexpr int kMaxUserFrames = 4;

  Ref Frames() const;
  bool FoldVariables(uint64_t& key) const;

  Ref frames_[kMaxFrames];
  int size_ = 0;
  Ref plan_;
};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_ROUTES_H_
