#ifndef WATCHDOG_AGENT_STACK_TAKER_H_
#define WATCHDOG_AGENT_STACK_TAKER_H_

#include <cstdint>
#include <future>
#include <map>
#include <utility>
#include <vector>

#include "watchdog/stacks/capture.h"

namespace rankwatch {

// Takes stacks on threads of their own, since a process that is stuck can make reading it stick.
// The doctor's cheap checks go with them.
class StackTaker {
 public:
  explicit StackTaker(StackTools tools) : tools_(std::move(tools)) {}

  // If the last request for `process` is still under way, this one follows it.
  void Ask(uint64_t process, uint64_t request, std::vector<StackTarget> targets);

  // Returns the answers that are ready, by process.
  std::map<uint64_t, proto::Stacks> TakeAnswers();

  bool asking() const { return !inquiries_.empty(); }

  // Whether any such thread still runs. Static objects must not be destroyed under it.
  static bool Busy();

 private:
  struct Inquiry {
    std::future<proto::Stacks> answer;
    uint64_t next_request = 0;
    std::vector<StackTarget> next_targets;
  };

  const StackTools tools_;
  std::map<uint64_t, Inquiry> inquiries_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_STACK_TAKER_H_
