#ifndef WATCHDOG_AGENT_UPLINK_UPLINK_H_
#define WATCHDOG_AGENT_UPLINK_UPLINK_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "watchdog/agent/uplink/backlog.h"
#include "watchdog/agent/uplink/link.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {

// Finds the coordinator anew for each stream.
using Dial = std::function<absl::StatusOr<std::unique_ptr<Link>>(Link::Wake)>;

// Gets each batch of one attempt to the coordinator once, over as many streams as it takes. No call
// waits for the network.
class Uplink {
 public:
  enum class State {
    kUp,  // Or not known to be down.
    kDown,
    kRefused,  // For good.
  };

  Uplink(Dial dial, proto::Hello hello);

  // A batch with no events is not sent again.
  void Send(SharedMessage batch, absl::Time now);

  // Asks for an answer now, or tries a coordinator that is down once more.
  void Urge(absl::Time now);

  // Asks for the last verdict. No new stream is made after this.
  void Close();

  // Returns the verdicts that have come, and does what is due. Call it when `ready_fd` is readable,
  // and several times a second.
  std::vector<proto::Verdict> Poll(absl::Time now);
  int ready_fd() const { return ready_.get(); }

  State state() const { return state_; }
  const std::string& reason() const { return reason_; }

  // A stream is open or being made.
  bool has_stream() const { return link_ != nullptr; }

  // Since the oldest batch that has no answer was sent. Zero if there is none.
  absl::Duration Unanswered(absl::Time now) const;
  bool all_answered() const { return unanswered_.empty(); }

  absl::Duration pace() const { return pace_; }
  bool overflowed() const { return backlog_.overflowed(); }

  // Whether the coordinator has lost what it knew, since the last call.
  bool TakeRestart() { return std::exchange(restarted_, false); }

 private:
  void Open(absl::Time now);
  void Fail(const std::string& reason, bool for_good, absl::Time now);
  void Take(const proto::Verdict& verdict);

  // Returns whether the whole backlog has been sent.
  bool Pump();

  const Dial dial_;
  proto::Hello hello_;
  const Descriptor ready_;
  Backlog backlog_;
  absl::InsecureBitGen random_;

  std::unique_ptr<Link> link_;
  std::optional<uint64_t> sent_;  // On this stream, once the coordinator has said what it has.
  uint64_t answered_ = 0;
  std::deque<std::pair<uint64_t, absl::Time>> unanswered_;
  absl::Time retry_at_ = absl::InfinitePast();
  absl::Duration pace_;
  State state_ = State::kUp;
  std::string reason_;
  bool restarted_ = false;
  bool closed_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_UPLINK_UPLINK_H_
