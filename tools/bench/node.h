#ifndef TOOLS_BENCH_NODE_H_
#define TOOLS_BENCH_NODE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "proto/coordinator.pb.h"

namespace rankwatch::bench {

// Makes what an agent sends for some ranks of a data-parallel job, with their calls merged. A step
// has 95 all-reduces of gradients, and then one for each of five logged keys.
class Node {
 public:
  static constexpr uint64_t kCallsPerStep = 100;
  static constexpr uint64_t kFaultyCall = 98;  // Of a step.

  // On an arena of its own, so that making it costs little beside the coordinator's work.
  using Message = std::shared_ptr<proto::AgentMessage>;

  struct Job {
    std::string name;
    uint64_t world = 1;  // The communicator.
    int ranks = 8;
    // In this step, this rank has no loss_bbox and no loss_mask.
    int64_t faulty_step = -1;
    int faulty_rank = -1;
  };

  Node(Job job, int first_rank, int ranks)
      : job_(std::move(job)), first_(first_rank), ranks_(ranks) {}

  Message Hello() const;

  // The ranks start and join.
  Message Start();

  // The calls up to number `sequence`. If that ends a step, the ranks are at their gates.
  Message CallsUpTo(uint64_t sequence);

  // The ranks exit.
  Message End();

  uint64_t calls_made() const { return made_; }

 private:
  uint64_t ProcessOf(int rank) const { return job_.world << 24 ^ (rank + 1); }
  Message NewBatch();
  proto::Event& AddEvent(int rank, proto::Batch& batch) const;
  void AddCall(proto::Batch& batch);
  void AddStep(proto::Batch& batch) const;

  const Job job_;
  const int first_, ranks_;
  uint64_t batches_ = 0, made_ = 0;
};

}  // namespace rankwatch::bench

#endif  // TOOLS_BENCH_NODE_H_
