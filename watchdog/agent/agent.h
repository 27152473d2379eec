#ifndef WATCHDOG_AGENT_AGENT_H_
#define WATCHDOG_AGENT_AGENT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "proto/coordinator.pb.h"
#include "watchdog/agent/control/command.h"
#include "watchdog/agent/enforcer.h"
#include "watchdog/agent/journals/journals.h"
#include "watchdog/agent/known_findings.h"
#include "watchdog/agent/peer_stops.h"
#include "watchdog/agent/rescuer.h"
#include "watchdog/agent/stack_taker.h"
#include "watchdog/agent/uplink/batch_sender.h"
#include "watchdog/base/host.h"

namespace rankwatch {

// Watches one attempt of a started command: carries its ranks' records to the coordinator and to
// the trace, moves their gates, and stops them on an error. It runs on the calling thread.
class Agent {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // As many ranks have been seen as are likely to be. Called again if the rest come after all.
    virtual void Watching(int ranks_seen, int world_size) = 0;
    // Called again when the findings change.
    virtual void Found(const proto::Report& report) = 0;
    // Ranks are about to be stopped. Found follows once their launcher has printed its own errors.
    virtual void Stopping(const proto::Report& report) = 0;
    virtual void Trouble(const std::string& message) = 0;
  };

  struct Options {
    std::string job;
    std::string key;
    uint32_t agents = 0;  // That the launcher has started, if that is known.
    std::set<proto::Finding::Kind> stop_on;
    std::set<proto::Finding::Kind> escalated;  // Warnings that are to be errors.
    absl::Duration stall_after;
    absl::Duration timeout;  // Zero for none.
    absl::Duration grace;
    std::string rescue;  // The folder for the weights of ranks that are stopped, or empty.
    std::string py_spy;
    // The scheduler may end this agent as soon as the ranks have ended.
    bool tells_before_stop = false;
    std::function<uint64_t()> clock = MonotonicNs;
  };

  // `trace` is null if there is no room for one.
  Agent(Options options, Command& command, Journals& journals, Dial dial, trace::Writer* trace,
        Observer& observer);

  // Returns when the command has ended, its ranks have been restarted, or one cannot be killed.
  proto::Report Run();

 private:
  absl::Time Now() const { return absl::FromUnixNanos(options_.clock()); }
  proto::Hello Greeting() const;
  void Turn();
  bool InHaste() const;
  void SendEnding(proto::Ending::Kind kind, int signal);
  void Forward(absl::Time now);
  void TakeVerdicts(absl::Time now);
  void WatchContact(absl::Time now);
  void Await(absl::Duration limit, absl::FunctionRef<bool()> done);
  void MoveGates(absl::Time now);
  void AnnounceRanks();
  void ResolveSites();
  // Returns what is left of the grace.
  absl::Duration RescueWeights(const Victims& victims);
  void Stop(const proto::Finding& finding);
  // A stop here can wait for the others only while it hears of them, and the job has time.
  bool CanAwaitPeers() const;
  void OutlastPeerStops();
  void Finish();
  // The report, with what only the agent knows: whether it stopped the job, and what that cut off.
  const proto::Report& Completed();

  const Options options_;
  Command& command_;
  Journals& journals_;
  Uplink uplink_;
  BatchSender sender_;
  Observer& observer_;
  StackTaker stack_taker_;
  KnownFindings known_;
  Enforcer enforcer_{options_.stop_on, known_, journals_};
  const Rescuer rescuer_{options_.rescue, journals_};
  PeerStops peer_stops_;
  proto::Report& report_ = known_.report();

  absl::Time last_read_ = absl::InfinitePast();
  absl::Time last_event_ = absl::InfinitePast();
  std::optional<absl::Time> last_verdict_;
  absl::Time announce_at_ = absl::InfiniteFuture();
  absl::Time stop_at_ = absl::InfiniteFuture();
  absl::Time tell_at_ = absl::InfinitePast();

  std::set<std::string> unchecked_;
  std::vector<std::string> ras_, cut_off_;
  uint32_t agents_running_ = 0;
  Uplink::State told_state_ = Uplink::State::kUp;
  bool has_peers_ = false;  // Other agents have been heard of.
  bool announced_ = false, announced_all_ = false;
  bool have_last_verdict_ = false;
  bool has_had_ranks_ = false;
  bool stopping_ = false, stopped_ = false, unkillable_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_AGENT_H_
