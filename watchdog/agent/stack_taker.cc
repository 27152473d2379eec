#include "watchdog/agent/stack_taker.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "watchdog/agent/sites.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch {
namespace {

std::atomic<int> running = 0;

void AddFailedChecks(pid_t pid, proto::Stacks& stacks) {
  for (proto::Check& check : doctor::CheckForHangs(doctor::Machine::Of(pid))) {
    if (check.outcome() >= proto::Check::WARNING) *stacks.add_failed_checks() = std::move(check);
  }
}

}  // namespace

bool StackTaker::Busy() { return running > 0; }

void StackTaker::Ask(uint64_t process, uint64_t request, std::vector<StackTarget> targets) {
  Inquiry& inquiry = inquiries_[process];
  if (inquiry.answer.valid()) {
    inquiry.next_request = request;
    inquiry.next_targets = std::move(targets);
    return;
  }
  // The future of std::async would wait for the thread when it is destroyed.
  std::packaged_task task([request, targets = std::move(targets), tools = tools_] {
    proto::Stacks stacks;
    stacks.set_request(request);
    for (const StackTarget& target : targets) CaptureStacks(target, tools, stacks);
    AddOwnLines(stacks);
    if (!targets.empty()) AddFailedChecks(targets.front().pid, stacks);
    return stacks;
  });
  inquiry.answer = task.get_future();
  ++running;
  std::thread([task = std::move(task)]() mutable {
    std::exchange(task, {})();
    --running;
  }).detach();
}

std::map<uint64_t, proto::Stacks> StackTaker::TakeAnswers() {
  std::map<uint64_t, proto::Stacks> answers;
  for (auto& [process, inquiry] : inquiries_) {
    if (inquiry.answer.wait_for(std::chrono::seconds(0)) != std::future_status::ready) continue;
    answers[process] = inquiry.answer.get();
    if (inquiry.next_request == 0) continue;
    Ask(process, std::exchange(inquiry.next_request, 0), std::move(inquiry.next_targets));
  }
  std::erase_if(inquiries_, [](const auto& entry) { return !entry.second.answer.valid(); });
  return answers;
}

}  // namespace rankwatch
