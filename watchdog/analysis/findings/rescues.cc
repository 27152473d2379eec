// Makes no finding, but lists what the ranks saved under --rescue.

#include <map>

#include "watchdog/analysis/findings/detector.h"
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
    proto::Rescue& rescue = rescues_[{rank, stamp.process}];
    // A rank may finish just after its agent has given up on it.
    if (!rescue.path().empty()) return;
    rescue.set_rank(rank);
    const bool saved = note.kind() == proto::Note::RESCUED;
    rescue.set_path(saved ? note.text() : "");
    rescue.set_step(saved ? note.step() : 0);
    rescue.set_problem(saved ? "" : note.text());
    ++counters_.revision;
  }

  void AddToReport(proto::Report& report) const override {
    for (const auto& [who, rescue] : rescues_) {
      if (report.rescues_size() < kMaxListed) *report.add_rescues() = rescue;
    }
  }

 private:
  static constexpr int kMaxListed = 1024;

  std::map<std::pair<int, uint64_t>, proto::Rescue> rescues_;  // By rank and process.
};

const Registration<Rescues> kRescues("rescues");

}  // namespace
}  // namespace rankwatch
