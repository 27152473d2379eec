#ifndef WATCHDOG_ANALYSIS_BAD_INPUTS_H_
#define WATCHDOG_ANALYSIS_BAD_INPUTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "watchdog/analysis/divergence.h"
#include "watchdog/analysis/episodes.h"
#include "watchdog/analysis/job_context.h"

namespace rankwatch {

// Warns of what a rank gives its calls: NON_FINITE and WRONG_DEVICE. Each is one finding, which
// shows the first time and counts the rest.
class BadInputs {
 public:
  BadInputs(const JobContext& job, Counters& counters) : job_(job), counters_(counters) {}

  void Add(const proto::NonFinite& value, const Proof& proof);
  void Add(const proto::Note& wrong_device, const Proof& proof);
  void Add(const proto::Device& device, const Proof& proof);
  void Forget(uint64_t communicator);
  void Tick(absl::Time now);

  void AppendFindings(std::vector<proto::Finding>& findings) const;

 private:
  // Where in the job something happened. A rank that is heard of later may show an earlier place.
  using Place = std::tuple<int64_t, uint64_t>;

  struct First {
    Proof proof;
    Place place;
    std::string subject;
    uint64_t site = 0;
    std::set<Participant> ranks;
    uint64_t occurrences = 0;
    bool settled = false;
  };

  void Count(std::optional<First>& first, First another);

  const JobContext& job_;
  Counters& counters_;
  std::optional<First> non_finite_, wrong_tensor_, shared_gpu_;
  std::map<uint64_t, std::tuple<int64_t, uint64_t>> last_non_finite_;  // Step and key, by process.
  std::map<std::pair<uint64_t, uint64_t>, Participant> gpus_;          // By communicator and GPU.
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_BAD_INPUTS_H_
