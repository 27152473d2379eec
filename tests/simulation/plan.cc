#include "tests/simulation/plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rankwatch::simulation {
namespace {

using proto::Operation;

constexpr int kWorld = 0, kTwin = 1;

struct Layout {
  int data, tensor, stages;
  int microbatches, buckets;
  bool experts, halo, overlap, leaves_pending, sharded;
  int sync_every;
};

Call Make(int communicator, Operation operation, int site, uint64_t count, int peer = 0) {
  Call call = {communicator, {}, site};
  call.signature.set_operation(operation);
  call.signature.set_data_type(proto::F32);
  call.signature.set_count(count);
  call.signature.set_peer(peer);
  if (operation == proto::ALL_REDUCE || operation == proto::REDUCE_SCATTER ||
      operation == proto::REDUCE) {
    call.signature.set_reduction(proto::SUM);
  }
  return call;
}

// Writes one rank's program. Sites are numbered by hand, as lines would be.
class Writer {
 public:
  Writer(Plan& plan, const Layout& layout, int rank, Random& random)
      : plan_(plan),
        layout_(layout),
        rank_(rank),
        random_(random),
        stride_(layout.data * layout.tensor),
        stage_(rank / stride_),
        tensor_group_(Group(rank - rank % layout.tensor, 1, layout.tensor)),
        data_group_(Group(stage_ * stride_ + rank % layout.tensor, layout.tensor, layout.data)) {}

  void Write() {
    step_ = -1;
    Add(Action::kCall, {Make(kWorld, proto::BROADCAST, 1, 1000)});
    for (step_ = 0; step_ < plan_.steps; ++step_) {
      Add(Action::kStep);
      Add(Action::kWork, {}, random_.Between(0, 30));
      if (layout_.leaves_pending) Add(Action::kFinish);
      if (layout_.sharded) Add(Action::kCall, {Make(data_group_, proto::ALL_GATHER, 2, 64)});
      for (int batch = 0; batch < layout_.microbatches; ++batch) Pass(batch, +1);
      for (int batch = 0; batch < layout_.microbatches; ++batch) Pass(batch, -1);
      ReduceGradients();
      Exchange();
      Log();
      if (step_ % layout_.sync_every == 0) Add(Action::kSync);
    }
    Add(Action::kFinish);
    Add(Action::kCall, {Make(kWorld, proto::ALL_REDUCE, 3, 1)});
    Add(Action::kSync);
    Add(Action::kExit);
  }

 private:
  int Group(int first, int stride, int size) {
    std::vector<int> members(size);
    for (int i = 0; i < size; ++i) members[i] = first + i * stride;
    auto& all = plan_.communicators;
    const auto found = std::find(all.begin() + 2, all.end(), members);
    if (found != all.end()) return static_cast<int>(found - all.begin());
    all.push_back(members);
    return static_cast<int>(all.size()) - 1;
  }

  void Add(Action::Kind kind, std::vector<Call> calls = {}, int ms = 0) {
    if (!calls.empty() && plan_.communicators[calls[0].communicator].size() == 1) return;
    plan_.ranks[rank_].push_back({kind, step_, ms, std::move(calls)});
  }

  void Pass(int batch, int direction) {
    const auto has_stage = [&](int stage) { return stage >= 0 && stage < layout_.stages; };
    const int site = 20 + 10 * direction;
    if (has_stage(stage_ - direction)) {
      Add(Action::kCall, {Make(kWorld, proto::RECV, site, 32, rank_ - direction * stride_)});
    }
    Add(Action::kKernel, {}, random_.Between(0, 20));
    Add(Action::kCall, {Make(tensor_group_, proto::ALL_REDUCE, site + 1, 32)});
    if (layout_.experts) {
      Call call = Make(data_group_, proto::ALL_TO_ALL, site + 2, 0);
      const int self = plan_.RankIn(data_group_, rank_);
      for (int peer = 0; peer < layout_.data; ++peer) {
        call.signature.add_send_counts((self + 2 * peer + step_ + batch) % 5);
        call.signature.add_receive_counts((peer + 2 * self + step_ + batch) % 5);
      }
      Add(Action::kCall, {call});
    }
    if (has_stage(stage_ + direction)) {
      Add(Action::kCall, {Make(kWorld, proto::SEND, site + 3, 32, rank_ + direction * stride_)});
    }
  }

  void ReduceGradients() {
    const Operation operation = layout_.sharded ? proto::REDUCE_SCATTER : proto::ALL_REDUCE;
    for (int bucket = 0; bucket < layout_.buckets; ++bucket) {
      Add(Action::kStart, {Make(data_group_, operation, 40, 100 + bucket)});
    }
    if (!layout_.leaves_pending) Add(Action::kFinish);
  }

  void Exchange() {
    const int size = static_cast<int>(plan_.ranks.size());
    if (layout_.halo) {
      Add(Action::kCall, {Make(kTwin, proto::SEND, 50, 8, (rank_ + 1) % size),
                          Make(kTwin, proto::RECV, 51, 8, (rank_ + size - 1) % size)});
    }
    // Calls that are only started may come in any order, unless one stream runs them in turn.
    if (layout_.overlap && !plan_.on_gpu) {
      for (const int turn : {0, 1}) {
        Add(Action::kStart, {Make((rank_ + turn) % 2, proto::ALL_REDUCE, 52, 4)});
      }
      Add(Action::kFinish);
    }
  }

  void Log() {
    Add(Action::kCall, {Make(kTwin, proto::ALL_GATHER, 60, 2)});
    const std::vector<std::string> keys = {"loss_cls", "loss_bbox", "loss"};
    for (const std::string& key : keys) {
      Call call = Make(kWorld, proto::ALL_REDUCE, 61, 1);
      call.key = key;
      call.keys = keys;
      Add(Action::kCall, {call});
    }
    Add(Action::kCall, {Make(kWorld, proto::REDUCE, 62, 4)});
    Add(Action::kCall, {Make(kWorld, proto::BROADCAST, 63, 1)});
  }

  Plan& plan_;
  const Layout& layout_;
  const int rank_;
  Random& random_;
  const int stride_, stage_, tensor_group_, data_group_;
  int step_ = 0;
};

void AddCycleThatAThreadBreaks(Plan& plan, Random& random) {
  const int late = random.Below(plan.ranks.size());
  plan.communicators.push_back(plan.communicators[kWorld]);
  const Call save = Make(static_cast<int>(plan.communicators.size()) - 1, proto::BARRIER, 70, 0);
  for (int rank = 0; rank < std::ssize(plan.ranks); ++rank) {
    plan.ranks[rank].insert(
        plan.ranks[rank].begin() + 1,
        {rank == late ? Action::kSpawn : Action::kCall, -1, random.Between(1500, 5000), {save}});
  }
}

}  // namespace

int Plan::RankIn(int communicator, int rank) const {
  const std::vector<int>& members = communicators[communicator];
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

Plan GeneratePlan(Random& random) {
  Layout layout;
  int size = 0;
  while (size < 2 || size > 12) {
    layout = {random.Between(1, 4), random.Between(1, 3), random.Between(1, 3),
              random.Between(1, 2), random.Between(1, 3), random.OneIn(3),
              random.OneIn(3),      random.OneIn(3),      random.OneIn(4),
              random.OneIn(3),      random.Between(1, 3)};
    size = layout.data * layout.tensor * layout.stages;
  }
  Plan plan = {random.Between(3, 6), random.OneIn(2), random.OneIn(2)};
  plan.waits_fail = !plan.on_gpu && random.OneIn(2);
  plan.has_launcher = random.OneIn(2);
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  plan.communicators = {everyone, everyone};
  plan.ranks.resize(size);
  for (const int rank : everyone) Writer(plan, layout, rank, random).Write();
  return plan;
}

void AddDistractions(Plan& plan, Random& random) {
  if (!plan.on_gpu && random.OneIn(4)) AddCycleThatAThreadBreaks(plan, random);
  for (int count = random.Between(0, 2); count > 0; --count) {
    std::vector<Action>& actions = plan.ranks[random.Below(plan.ranks.size())];
    const auto at = actions.begin() + random.Below(actions.size());
    if (!at->calls.empty() && random.OneIn(2)) {
      at->calls[0].transfer_ms = random.Between(1000, 4000);
    } else {
      const Action::Kind kind = random.OneIn(2) ? Action::kWork : Action::kKernel;
      actions.insert(at, {kind, at->step, random.Between(1000, 7000)});
    }
  }
}

void LoseRecords(Plan& plan, int step, Random& random) {
  std::vector<Action>& actions = plan.ranks[random.Below(plan.ranks.size())];
  const size_t first = random.Below(actions.size());
  const size_t end = std::min(actions.size(), first + random.Between(1, 30));
  for (size_t i = first; i < end && actions[i].step < step; ++i) {
    for (Call& call : actions[i].calls) call.lost = true;
  }
}

}  // namespace rankwatch::simulation
