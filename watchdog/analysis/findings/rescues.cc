// Makes no finding, but lists what the ranks saved under --rescue.

#include <map>

#include "watchdog/analysis/findings/detector.h"
#include "watchdog/wire/kinds.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

class Rescues final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    const proto::Note& note = event.note();
    if (!IsOfRescue(note) || !job_.processes.Knows({stamp.process})) return;
    const int rank = job_.processes.GlobalRank({stamp.process});
    const auto [entry, first] = rescues_.try_emplace({rank, stamp.process});
    proto::Rescue& rescue = entry->second;
    const bool saved = note.kind() == proto::Note::RESCUED;
    const bool killed = note.kind() == proto::Note::KILLED_UNRESCUED;
    // A rank may finish just after its agent has given up on it, and is killed after that.
    if (!rescue.path().empty() || (killed && !first)) return;
    rescue.set_rank(rank);
    rescue.set_path(saved ? note.text() : "");
    rescue.set_step(saved ? note.step() : 0);
    rescue.set_problem(saved ? "" : killed ? "it died first" : note.text());
    tried_ |= !killed;
    ++counters_.revision;
  }

  void AddToReport(proto::Report& report) const override {
    // Some launchers kill the workers of a job that has ended well.
    if (!tried_ && !HasError(report)) return;
    for (const auto& [who, rescue] : rescues_) {
      if (report.rescues_size() < kMaxListed) *report.add_rescues() = rescue;
    }
  }

 private:
  static constexpr int kMaxListed = 1024;

  std::map<std::pair<int, uint64_t>, proto::Rescue> rescues_;  // By rank and process.
  bool tried_ = false;
};

const Registration<Rescues> kRescues("rescues");

}  // namespace
}  // namespace rankwatch
