#ifndef WATCHDOG_AGENT_CONTROL_GROUP_WITNESS_H_
#define WATCHDOG_AGENT_CONTROL_GROUP_WITNESS_H_

#include <sys/types.h>

#include <cstdint>

#include "watchdog/base/descriptor.h"

namespace rankwatch {

// Tells whether a signal was sent to this process alone, which the kernel does not say. It is an
// idle child in the same process group: what reaches it too has also reached the command.
class GroupWitness {
 public:
  ~GroupWitness() { End(); }

  // Call with every signal blocked, and before there is any other thread.
  void Start();
  void End();

  // False too if there is no witness, or it does not answer.
  bool AlsoGot(int signal, pid_t sender);

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
  uint32_t asked_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_GROUP_WITNESS_H_
