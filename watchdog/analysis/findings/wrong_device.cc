// WRONG_DEVICE: a tensor on a device that its group cannot use, or two ranks on one GPU.

#include <cstdint>
#include <map>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/first_occurrence.h"

namespace rankwatch {
namespace {

class WrongDevice final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    if (const proto::Note& note = event.note(); note.kind() == proto::Note::WRONG_DEVICE) {
      wrong_tensor_.Add({stamp, {note.step(), 0}, note.text(), note.site(), {{stamp.process}}});
    }
    if (const proto::Device& device = event.device(); device.identity() != 0) {
      const Participant who = {stamp.process, device.local_rank()};
      const Participant other =
          gpus_[device.communicator()].emplace(device.identity(), who).first->second;
      if (other != who) shared_gpu_.Add({.stamp = stamp, .place = {-1, 0}, .ranks = {who, other}});
    }
  }

  bool Tick(const WaitGraph&, absl::Time now) override {
    std::erase_if(gpus_, [&](const auto& entry) { return job_.find(entry.first) == nullptr; });
    wrong_tensor_.Tick(now);
    shared_gpu_.Tick(now);
    return false;
  }

  void AppendFindings(std::vector<proto::Finding>& findings) const override {
    wrong_tensor_.AppendFinding(findings);
    shared_gpu_.AppendFinding(findings);
  }

 private:
  FirstOccurrence wrong_tensor_{proto::Finding::WRONG_DEVICE, job_, counters_};
  FirstOccurrence shared_gpu_{proto::Finding::WRONG_DEVICE, job_, counters_};
  std::map<uint64_t, std::map<uint64_t, Participant>> gpus_;  // By communicator, then by GPU.
};

const Registration<WrongDevice> kWrongDevice("wrong_device");

}  // namespace
}  // namespace rankwatch
