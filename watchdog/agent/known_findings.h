#ifndef WATCHDOG_AGENT_KNOWN_FINDINGS_H_
#define WATCHDOG_AGENT_KNOWN_FINDINGS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "proto/coordinator.pb.h"

namespace rankwatch {

// The report as one agent knows it: the coordinator's, with what only the agent can add.
class KnownFindings {
 public:
  // `owns` says whether a process is under this agent, and so on its clock.
  explicit KnownFindings(std::function<bool(uint64_t)> owns) : owns_(std::move(owns)) {}

  void Take(proto::Verdict& verdict, uint64_t now_ns);

  // The coordinator has lost what it knew. What it will not find again is kept.
  void NoticeRestart();

  // Whether this agent, which has only a part of the job, has stopped hearing from the coordinator.
  void SetCutOff(bool cut_off);

  proto::Report& report() { return report_; }
  const proto::Report& report() const { return report_; }

  // Whether the findings have changed since the last call.
  bool TakeNews() { return std::exchange(news_, false); }

  // Null if the error is about the whole job.
  const proto::Family* FamilyOf(const proto::Finding& finding) const;

 private:
  void AddOwn();

  const std::function<bool(uint64_t)> owns_;
  proto::Report report_;
  std::map<uint64_t, proto::Family> families_;
  std::map<uint64_t, double> detection_ms_;  // By the time of the call that completed the proof.
  std::vector<proto::Finding> earlier_;
  std::optional<proto::Finding> cut_off_;
  bool news_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_KNOWN_FINDINGS_H_
