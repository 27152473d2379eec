#ifndef WATCHDOG_COORDINATOR_SERVICE_H_
#define WATCHDOG_COORDINATOR_SERVICE_H_

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "proto/coordinator.grpc.pb.h"
#include "watchdog/coordinator/job.h"
#include "watchdog/coordinator/job_clock.h"

namespace rankwatch {

// The gRPC service. A job lasts from its first agent's hello until its last agent leaves.
class CoordinatorService final : public proto::Coordinator::CallbackService {
 public:
  // Called, from any thread, with the report of each job that ends.
  using ReportSink = std::function<void(const proto::Report&)>;

  explicit CoordinatorService(ReportSink sink) : sink_(std::move(sink)) {}

  grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>* Watch(
      grpc::CallbackServerContext* context) override;

 private:
  class Stream;

  struct LiveJob {
    explicit LiveJob(const proto::Hello& hello) : job(hello) {}
    Job job;
    JobClock clock;
    int agents = 0;
  };

  // The job lasts until the agent's Exit.
  LiveJob& Enter(const proto::Hello& hello);
  void Exit(const proto::Report& report);

  const ReportSink sink_;
  absl::Mutex mutex_;
  // By name and attempt.
  std::map<std::pair<std::string, uint32_t>, LiveJob> jobs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_SERVICE_H_
