// Records a collective, send or receive before it is forwarded, since it may never return.

#ifndef COLLECTIVES_PYTHON_NATIVE_CALLS_H_
#define COLLECTIVES_PYTHON_NATIVE_CALLS_H_

#include <cstdint>

#include "collectives/journal/format.h"
#include "collectives/python/native/objects.h"
#include "collectives/python/native/signature.h"

namespace rankwatch::python {

// A call that a thread may come to wait for.
struct Waitable {
  uint64_t sequence;
  uint64_t site;
  journal::MemberId
      member;  // Zero for a call that waits for nobody, or that the agent did not get.
  int32_t peer;
  int32_t tag;
  uint8_t operation;
  bool at_gate;  // The next update waits for it already.

  Ref ToPython() const;  // The fields of a recorder.Wait.
};

struct Recorded {
  Ref communicator;  // Null if the call is not watched.
  Waitable wait = {};
  bool repaired = false;  // The repair goes on once the call has been made.
};

// An operator's call, as its kernel has it.
struct Invocation {
  const Operator& op;
  PyObject* args;
  PyObject* group;
  PyObject* options;  // Of the method of the group that Python called, if it did and gave some.
  bool from_python;
};

// After a failure, `recorded` still has the communicator, if that was found.
void Record(const Invocation& invocation, Recorded& recorded);

// Makes the next update wait for the call's verdict, if this is the training loop's thread.
void AwaitAtGate(Recorded& call);

bool InBackward();
void ForgetCommunicators();

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_CALLS_H_
