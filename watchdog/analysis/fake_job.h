#ifndef WATCHDOG_ANALYSIS_FAKE_JOB_H_
#define WATCHDOG_ANALYSIS_FAKE_JOB_H_

#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_join.h"
#include "watchdog/analysis/analysis.h"

namespace rankwatch {

inline proto::Signature Sig(proto::Operation operation, uint64_t count = 1,
                            proto::DataType type = proto::F32, int peer = 0,
                            proto::Reduction reduction = proto::SUM) {
  proto::Signature signature;
  signature.set_operation(operation);
  signature.set_count(count);
  signature.set_data_type(type);
  signature.set_peer(peer);
  if (operation == proto::ALL_REDUCE || operation == proto::REDUCE ||
      operation == proto::REDUCE_SCATTER) {
    signature.set_reduction(reduction);
  }
  return signature;
}

inline proto::Event KilledBy(int signal) {
  proto::Event event;
  event.mutable_exited()->set_signal(signal);
  return event;
}

// Lets a test tell the story of a job, one process per rank, to a real Analysis.
class FakeJob {
 public:
  static constexpr uint64_t kWorld = 100;

  // Some of the job's ranks, which all do what they are told.
  class Ranks {
   public:
    Ranks(FakeJob& job, std::vector<int> ranks) : job_(job), ranks_(std::move(ranks)) {}

    // Later calls go to a communicator of exactly these ranks, in this order.
    Ranks& Join(uint64_t communicator) {
      communicator_ = communicator;
      for (size_t i = 0; i < ranks_.size(); ++i)
        job_.Join(ranks_[i], communicator, i, ranks_.size());
      return *this;
    }
    Ranks& On(uint64_t communicator) {
      communicator_ = communicator;
      return *this;
    }
    Ranks& With(proto::Call::KeyOrigin origin) {
      origin_ = origin;
      return *this;
    }

    // Later calls come from this site, which must have an id.
    Ranks& From(const proto::Site& site) {
      site_ = site.id();
      return Each([&](int, proto::Event& event) { *event.mutable_site() = site; });
    }

    Ranks& AfterCapture() {
      after_capture_ = true;
      return *this;
    }
    // From now on its calls run on a GPU, where no event follows them.
    Ranks& UseGpu() {
      return Each([&](int, proto::Event& event) {
        event.mutable_device()->set_communicator(communicator_);
      });
    }

    Ranks& Call(const proto::Signature& signature, const Keys& key = {}, const Keys& keys = {}) {
      return Each([&](int rank, proto::Event& event) {
        proto::Call& call = *event.mutable_call();
        const bool discarded =
            signature.count() == 0 && !IsTransfer(signature) && !IsRagged(signature);
        uint64_t& made =
            job_.made_[{rank, communicator_, IsTransfer(signature) ? signature.operation() : 0,
                        IsTransfer(signature) ? signature.peer() : 0}];
        call.set_communicator(communicator_);
        call.set_rank(job_.rank_in_[{rank, communicator_}]);
        call.set_sequence(discarded ? made + 1 : ++made);
        call.set_discarded(discarded);
        *call.mutable_signature() = signature;
        call.set_key(job_.Define(key));
        call.set_keys(job_.Define(keys));
        call.set_key_origin(origin_);
        call.set_site(site_);
        call.set_after_capture(after_capture_);
        call.set_step(job_.steps_[rank]);
      });
    }
    Ranks& AllReduce(uint64_t count = 1) { return Call(Sig(proto::ALL_REDUCE, count)); }
    Ranks& ReduceEach(const Keys& keys, bool listed = true) {
      for (const std::string& key : keys)
        Call(Sig(proto::ALL_REDUCE), {key}, listed ? keys : Keys());
      return *this;
    }
    Ranks& ReducePacked(const Keys& keys) {
      return Call(Sig(proto::ALL_REDUCE, keys.size()), {}, keys);
    }
    Ranks& LoseRecords(int calls) {
      for (const int rank : ranks_) job_.made_[{rank, communicator_, 0, 0}] += calls;
      return *this;
    }
    Ranks& Step() {
      return Each([&](int rank, proto::Event& event) {
        event.mutable_mark()->set_kind(proto::Mark::CHECKED_UPDATE);
        event.mutable_mark()->set_step(job_.steps_[rank]++);
      });
    }
    Ranks& Note(const std::string& text, proto::Note::Kind kind = proto::Note::USER) {
      return Each([&](int rank, proto::Event& event) {
        event.mutable_note()->set_kind(kind);
        event.mutable_note()->set_text(text);
        event.mutable_note()->set_step(job_.steps_[rank]);
      });
    }
    // Tells of an update that follows the rank's last collective, and ends the step.
    Ranks& Update(const std::vector<proto::ReplicaPart>& parts) {
      Each([&](int rank, proto::Event& event) {
        proto::Replica& replica = *event.mutable_replica();
        replica.set_communicator(communicator_);
        replica.set_rank(job_.rank_in_[{rank, communicator_}]);
        replica.set_sequence(job_.made_[{rank, communicator_, 0, 0}]);
        replica.set_step(job_.steps_[rank]);
        replica.mutable_parts()->Assign(parts.begin(), parts.end());
      });
      return Step();
    }
    Ranks& NewGroup(const std::vector<int>& members, bool connecting = true) {
      return Each([&](int rank, proto::Event& event) {
        proto::Group& group = *event.mutable_group();
        group.set_id(1);
        group.set_rank(rank);
        group.set_world_size(job_.steps_.size());
        group.mutable_members()->Assign(members.begin(), members.end());
        group.set_connecting(connecting && std::ranges::count(members, rank) > 0);
      });
    }
    // Waits for the last collective that it made.
    Ranks& Block() {
      return Each([&](int rank, proto::Event& event) {
        proto::Wait& wait = *event.mutable_waits()->add_waits();
        wait.set_id(++job_.waits_);
        wait.set_state(proto::Wait::BLOCKED);
        proto::AwaitedCall& call = *wait.add_calls();
        call.set_communicator(communicator_);
        call.set_rank(job_.rank_in_[{rank, communicator_}]);
        call.set_operation(proto::ALL_REDUCE);
        call.set_sequence(job_.made_[{rank, communicator_, 0, 0}]);
      });
    }
    Ranks& Unblock() {
      return Each([](int, proto::Event& event) { event.mutable_waits(); });
    }
    Ranks& Send(const proto::Event& given) {
      return Each([&](int, proto::Event& event) { event = given; });
    }
    Ranks& Exit() {
      return Each([](int, proto::Event& event) { event.mutable_exited(); });
    }

   private:
    Ranks& Each(const std::function<void(int, proto::Event&)>& fill) {
      for (const int rank : ranks_) {
        proto::Event event;
        fill(rank, event);
        job_.Send(rank, event);
      }
      return *this;
    }

    FakeJob& job_;
    std::vector<int> ranks_;
    uint64_t communicator_ = kWorld;
    proto::Call::KeyOrigin origin_ = proto::Call::EXPLICIT;
    uint64_t site_ = 0;
    bool after_capture_ = false;
  };

  explicit FakeJob(int ranks, Policy policy = {}, bool joined = true)
      : analysis_(std::move(policy)), steps_(ranks) {
    if (joined) All().Join(kWorld);
  }

  Ranks Only(std::vector<int> ranks) { return {*this, std::move(ranks)}; }
  Ranks Rank(int rank) { return Only({rank}); }
  Ranks All() {
    std::vector<int> ranks(steps_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return Only(ranks);
  }

  void Join(int process, uint64_t communicator, int rank, int size) {
    rank_in_[{process, communicator}] = rank;
    proto::Event event;
    event.mutable_join()->set_communicator(communicator);
    event.mutable_join()->set_rank(rank);
    event.mutable_join()->set_size(size);
    Send(process, event);
  }

  proto::ReplicaPart Part(proto::ReplicaPart::Kind kind, const std::vector<uint64_t>& values = {0},
                          const Keys& names = {}) {
    proto::ReplicaPart part;
    part.set_kind(kind);
    part.set_names(Define(names));
    part.mutable_values()->Assign(values.begin(), values.end());
    return part;
  }

  void Wait(absl::Duration time) { analysis_.Add(proto::Batch(), now_ += time); }

  // Some rank's gate waits for the world's calls up to `sequence`.
  void Await(uint64_t sequence) {
    proto::Batch batch;
    (*batch.mutable_awaited())[kWorld] = sequence;
    analysis_.Add(batch, now_);
  }

  // Lets time pass as an agent's heartbeats do. Each process that is asked shows one thread.
  void Run(absl::Duration time, bool answering = true) {
    for (const absl::Time end = now_ + time; now_ < end;) {
      Wait(absl::Milliseconds(100));
      for (const auto& [process, request] : analysis_.TakeStackRequests()) {
        proto::Event event;
        event.mutable_stacks()->set_request(request);
        event.mutable_stacks()->add_threads();
        if (answering) Send(static_cast<int>(process) - 1, event);
      }
    }
  }

  uint64_t Verified(uint64_t communicator = kWorld) {
    for (const auto& [id, sequence] : analysis_.TakeVerified()) verified_[id] = sequence;
    return verified_[communicator];
  }
  proto::Report Report() const { return analysis_.Report(); }
  std::vector<proto::Finding> Findings() const {
    const proto::Report report = Report();
    return {report.findings().begin(), report.findings().end()};
  }

 private:
  void Send(int process, proto::Event event) {
    proto::Batch batch;
    event.set_process(process + 1);
    *batch.add_events() = std::move(event);
    analysis_.Add(batch, now_);
  }

  uint64_t Define(const Keys& keys) {
    if (keys.empty()) return 0;
    proto::Event event;
    event.mutable_key_list()->set_id(std::hash<std::string>()(absl::StrJoin(keys, "\n")));
    event.mutable_key_list()->mutable_keys()->Assign(keys.begin(), keys.end());
    Send(0, event);
    return event.key_list().id();
  }

  Analysis analysis_;
  absl::Time now_ = absl::UnixEpoch();
  uint64_t waits_ = 0;
  std::vector<int64_t> steps_;
  std::map<std::tuple<int, uint64_t, int, int>, uint64_t> made_;
  std::map<std::pair<int, uint64_t>, int> rank_in_;
  std::map<uint64_t, uint64_t> verified_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FAKE_JOB_H_
