// NOT_AWAITED: the hook saw a rank go on from an asynchronous collective with no wait for it.

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/first_occurrence.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

class NotAwaited final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    const proto::Note& note = event.note();
    if (!IsOfMissingWait(note) || !job_.processes.Knows({stamp.process})) return;
    first_.Add({.stamp = stamp,
                .place = {note.step(), note.site()},
                .subject = note.text(),
                .site = note.site(),
                .ranks = {{stamp.process}}});
  }

  bool Tick(const WaitGraph&, absl::Time now) override {
    first_.Tick(now);
    return false;
  }

  void AppendFindings(std::vector<proto::Finding>& findings) const override {
    first_.AppendFinding(findings);
  }

 private:
  FirstOccurrence first_{proto::Finding::NOT_AWAITED, job_, counters_};
};

const Registration<NotAwaited> kNotAwaited("not_awaited");

}  // namespace
}  // namespace rankwatch
