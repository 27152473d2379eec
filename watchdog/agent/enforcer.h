#ifndef WATCHDOG_AGENT_ENFORCER_H_
#define WATCHDOG_AGENT_ENFORCER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "watchdog/agent/control/victims.h"
#include "watchdog/agent/journals/journals.h"
#include "watchdog/agent/known_findings.h"

namespace rankwatch {

// Decides what an agent's findings do to its ranks: which gates close, and who is stopped.
class Enforcer {
 public:
  Enforcer(std::set<proto::Finding::Kind> stop_on, const KnownFindings& known, Journals& journals)
      : stop_on_(std::move(stop_on)), known_(known), journals_(journals) {}

  // A job that is being preempted keeps the time that its scheduler gives it.
  void NoticeToldToEnd() { told_to_end_ = true; }
  bool told_to_end() const { return told_to_end_; }

  // The first finding that has ranks which are still to be stopped, or null.
  const proto::Finding* Fatal() const;

  // The finding then counts as acted on. `command` is stopped in place of the ranks, if it is
  // given.
  Victims TakeVictims(const proto::Finding& finding, std::optional<ProcessId> command);

  // Unless verdicts are `coming`, the gates that no error closes are opened.
  void MoveGates(bool coming);

 private:
  bool Stops(const proto::Finding& finding) const;

  const std::set<proto::Finding::Kind> stop_on_;
  const KnownFindings& known_;
  Journals& journals_;
  std::set<uint64_t> acted_on_;  // The ids of findings.
  std::set<uint64_t> victims_;
  bool told_to_end_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_ENFORCER_H_
