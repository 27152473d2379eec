#ifndef WATCHDOG_COORDINATOR_SERVICE_H_
#define WATCHDOG_COORDINATOR_SERVICE_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "proto/coordinator.grpc.pb.h"
#include "watchdog/coordinator/job.h"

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
    std::shared_ptr<Job> job;
    int agents = 0;
  };

  std::shared_ptr<Job> Enter(const proto::Hello& hello);
  void Exit(const Job& job, const proto::Report& report);

  const ReportSink sink_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, LiveJob> jobs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_SERVICE_H_
