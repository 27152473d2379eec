#ifndef WATCHDOG_AGENT_PEER_STOPS_H_
#define WATCHDOG_AGENT_PEER_STOPS_H_

#include <cstdint>
#include <optional>

#include "proto/coordinator.pb.h"

namespace rankwatch {

// Keeps one agent's stop in step with the others'. When a rank dies, NCCL may abort its peers, and
// when an agent fails, mpirun or Slurm may kill them. Neither must happen while one is saving.
class PeerStops {
 public:
  void Take(const proto::Verdict& verdict) {
    if (verdict.has_report()) revision_ = verdict.revision();
    all_saved_for_ = verdict.all_saved_for();
    stopping_ = verdict.agents_stopping();
  }

  // Ranks here may have to save for the report that is known.
  void BeginStop() { awaited_.reset(), saving_ = true; }

  // Call whenever the known report needs no new stop here.
  void NoticeNoStopDue() {
    if (!saving_) saved_for_ = revision_;
  }

  // From the first call since BeginStop, the others are told that the ranks here have saved.
  // Returns whether theirs have too.
  bool AllHaveSaved() {
    if (!awaited_) awaited_ = saved_for_ = revision_;
    saving_ = false;
    return all_saved_for_ >= *awaited_;
  }

  // The ranks here have been ended, whether or not they had saved.
  void EndStop() { saving_ = false; }

  // No running agent is stopping ranks for the known report, or has yet to.
  bool AllHaveStopped() const { return all_saved_for_ >= revision_ && stopping_ == 0; }

  // A new coordinator counts its revisions anew.
  void NoticeRestart() { *this = {}; }

  uint64_t saved_for() const { return saved_for_; }

 private:
  uint64_t revision_ = 0, saved_for_ = 0, all_saved_for_ = 0;
  uint32_t stopping_ = 0;
  std::optional<uint64_t> awaited_;
  bool saving_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_PEER_STOPS_H_
