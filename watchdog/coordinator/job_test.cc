#include "watchdog/coordinator/job.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/coordinator/job_clock.h"

namespace rankwatch {
namespace {

class Deaf : public Job::Listener {
  void Send(proto::Verdict) override {}
};

// For eight seconds only the first of two agents is heard from, with batches that are this late.
proto::Report HearOneAgent(absl::Duration lag) {
  Job job{proto::Hello()};
  Deaf agents[2];
  absl::Time now = JobClock::kStart;
  for (int rank = 0; rank < 2; ++rank) {
    proto::Hello hello;
    hello.set_agent(rank + 1);
    job.Attach(agents[rank], hello, now);
    proto::Batch batch;
    batch.add_events()->mutable_started();
    proto::Join& join = *batch.add_events()->mutable_join();
    join.set_communicator(1);
    join.set_rank(rank);
    join.set_size(2);
    for (proto::Event& event : *batch.mutable_events()) event.set_process(rank + 1);
    job.Add(agents[rank], batch, now);
  }
  for (int beat = 0; beat < 80; ++beat) {
    now += absl::Milliseconds(100);
    proto::Batch batch;
    batch.set_job_time_ns(absl::ToUnixNanos(now - lag));
    job.Add(agents[0], batch, now);
  }
  return job.End();
}

TEST(Job, SilenceIsLostContactUnlessTheCoordinatorItselfIsBehind) {
  EXPECT_THAT(
      HearOneAgent(absl::ZeroDuration()).findings(),
      testing::ElementsAre(testing::Property(&proto::Finding::kind, proto::Finding::LOST_CONTACT)));
  EXPECT_THAT(HearOneAgent(absl::Seconds(4)).findings(), testing::IsEmpty());
}

}  // namespace
}  // namespace rankwatch
