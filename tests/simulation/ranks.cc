#include "tests/simulation/ranks.h"

#include <algorithm>
#include <csignal>
#include <string>

#include "absl/strings/str_join.h"
#include "watchdog/analysis/calls/signature.h"

namespace rankwatch::simulation {
namespace {

using proto::AwaitedCall;
using proto::Wait;

constexpr int kLookMs = 100, kTeardownMs = 300;
constexpr uint64_t kStream = 7;

uint64_t IdOf(int communicator) { return 100 + communicator; }
int PidOf(int rank) { return 1000 + rank; }

std::tuple<int, int, int, int> ChannelOf(int communicator, int rank, proto::Operation operation,
                                         int peer) {
  return IsTransfer(operation) ? std::tuple<int, int, int, int>(communicator, rank, operation, peer)
                               : std::tuple(communicator, rank, 0, 0);
}

}  // namespace

Ranks::Ranks(const Plan& plan) : plan_(plan), ranks_(plan.ranks.size()) {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    proto::Process& started = *Emit(rank).mutable_started();
    started.set_pid(PidOf(rank));
    started.set_launcher_rank(rank);
    started.set_launcher_size(ranks_.size());
    for (int index = 0; plan.never_joins != rank && index < std::ssize(plan.communicators);
         ++index) {
      const std::vector<int>& members = plan.communicators[index];
      if (std::ranges::count(members, rank) == 0 || (plan.never_joins && index > 0)) continue;
      proto::Join& join = *Emit(rank).mutable_join();
      join.set_communicator(IdOf(index));
      join.set_rank(plan.RankIn(index, rank));
      join.set_size(members.size());
      if (index > 0) join.mutable_members()->Assign(members.begin(), members.end());
    }
    if (!plan.never_joins || plan.never_joins == rank) continue;
    AwaitedCall connect;
    connect.set_communicator(IdOf(0));
    connect.set_rank(rank);
    connect.set_operation(proto::CONNECT);
    ranks_[rank].task = {{{nullptr, connect}}, 0, -1, ++tasks_, 0};
  }
}

proto::Event& Ranks::Emit(int rank) {
  proto::Event& event = ranks_[rank].events.emplace_back();
  event.set_process(ProcessOf(rank));
  event.set_time_ns(1 + now_ms_ * uint64_t{1'000'000});
  return event;
}

uint64_t Ranks::Define(int rank, const std::vector<std::string>& keys) {
  const uint64_t id = std::hash<std::string>()(absl::StrJoin(keys, " "));
  if (defined_.emplace(rank, id).second) {
    proto::KeyList& list = *Emit(rank).mutable_key_list();
    list.set_id(id);
    list.mutable_keys()->Assign(keys.begin(), keys.end());
  }
  return id;
}

void Ranks::Run(int now_ms) {
  now_ms_ = now_ms;
  for (bool moved = !plan_.never_joins; std::exchange(moved, false);) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      while (!ranks_[rank].ended && (RunHost(rank) || RunStream(rank))) moved = true;
    }
  }
}

bool Ranks::RunHost(int index) {
  Rank& rank = ranks_[index];
  if (rank.ending && now_ms_ >= rank.ending->first) {
    rank.ended = true;
    ShowWaits(index);
    *Emit(index).mutable_exited() = rank.ending->second;
    const bool failed = rank.ending->second.status() != 0 || rank.ending->second.signal() != 0;
    for (int peer = 0; failed && plan_.has_launcher && peer < std::ssize(ranks_); ++peer) {
      End(peer, kLookMs, 0, SIGTERM);
    }
    return true;
  }
  if (rank.spawned != nullptr && now_ms_ >= rank.spawn_ms) {
    Start(Record(index, *std::exchange(rank.spawned, nullptr)));
    return true;
  }
  if (rank.task) {
    if (!Done(index, *rank.task)) return false;
    rank.task.reset();
  }
  if (rank.next == plan_.ranks[index].size() || !Begin(index, plan_.ranks[index][rank.next])) {
    return false;
  }
  rank.next = std::min(rank.next + 1, plan_.ranks[index].size());
  return true;
}

bool Ranks::Begin(int index, const Action& action) {
  Rank& rank = ranks_[index];
  const auto task = [&](std::vector<Made> calls, int ms) {
    return Task{std::move(calls), ms, rank.step, ++tasks_};
  };
  switch (action.kind) {
    case Action::kStep: {
      proto::Mark& mark = *Emit(index).mutable_mark();
      mark.set_kind(proto::Mark::STEP);
      mark.set_step(++rank.step);
      return true;
    }
    case Action::kWork:
    case Action::kKernel:
      if (action.kind == Action::kKernel && plan_.on_gpu) {
        rank.stream.push_back(task({}, action.ms));
      } else {
        rank.task = task({}, action.ms);
      }
      return true;
    case Action::kCall:
    case Action::kStart: {
      std::vector<Made> calls = Record(index, action);
      if (plan_.on_gpu) {
        rank.stream.push_back(task(std::move(calls), 0));
        return true;
      }
      Start(calls);
      if (action.kind == Action::kCall) {
        rank.task = task(std::move(calls), 0);
      } else {
        rank.started.push_back(calls[0]);
      }
      return true;
    }
    case Action::kFinish:
      rank.task = task(std::exchange(rank.started, {}), 0);
      return true;
    case Action::kSpawn:
      rank.spawned = &action;
      rank.spawn_ms = now_ms_ + action.ms;
      return true;
    case Action::kSync:
      return rank.stream.empty();
    case Action::kTell: {
      proto::Event& event = Emit(index);
      event.MergeFrom(action.event);
      if (event.has_replica()) {
        event.mutable_replica()->set_communicator(IdOf(event.replica().communicator()));
      }
      return true;
    }
    case Action::kRaise:
      Raise(index, "KeyError: 5", /*from_backend=*/false);
      return true;
    case Action::kKilled:
    case Action::kExit:
      rank.next = plan_.ranks[index].size();
      End(index, 0, 0, action.kind == Action::kKilled ? SIGKILL : 0);
      return true;
  }
  return false;
}

bool Ranks::RunStream(int index) {
  std::deque<Task>& stream = ranks_[index].stream;
  if (stream.empty()) return false;
  const bool fresh = !stream.front().since_ms;
  if (fresh) Start(stream.front().calls);
  if (!Done(index, stream.front())) return fresh;
  stream.pop_front();
  return true;
}

std::vector<Ranks::Made> Ranks::Record(int rank, const Action& action) {
  std::vector<Made> made;
  for (const Call& call : action.calls) {
    AwaitedCall& awaited = made.emplace_back(&call).awaited;
    awaited.set_communicator(IdOf(call.communicator));
    awaited.set_rank(plan_.RankIn(call.communicator, rank));
    awaited.set_operation(call.signature.operation());
    awaited.set_peer(call.signature.peer());
    awaited.set_sequence(
        ++made_[ChannelOf(call.communicator, awaited.rank(), awaited.operation(), awaited.peer())]);
    if (call.lost) {
      Emit(rank).mutable_dropped()->set_records(1);
      continue;
    }
    const uint64_t key = call.key.empty() ? 0 : Define(rank, {call.key});
    const uint64_t keys = call.key.empty() ? 0 : Define(rank, call.keys);
    proto::Call& record = *Emit(rank).mutable_call();
    record.set_communicator(awaited.communicator());
    record.set_rank(awaited.rank());
    record.set_sequence(awaited.sequence());
    *record.mutable_signature() = call.signature;
    record.set_key(key);
    record.set_keys(keys);
    record.set_site(call.site);
    record.set_step(ranks_[rank].step);
  }
  return made;
}

void Ranks::Start(const std::vector<Made>& calls) {
  for (const auto& [call, awaited, ready_ms] : calls) {
    ++started_[ChannelOf(call->communicator, awaited.rank(), awaited.operation(), awaited.peer())];
  }
}

// The global ranks that the call needs, and that have not started it.
std::vector<int> Ranks::Missing(const Made& made) const {
  const AwaitedCall& call = made.awaited;
  const proto::Operation operation = call.operation();
  const std::vector<int>& members = plan_.communicators[made.call->communicator];
  std::vector<int> missing;
  for (int peer = 0; peer < std::ssize(members); ++peer) {
    bool needed = !IsTransfer(operation) || peer == call.peer();
    if (plan_.eager && operation == proto::SEND) needed = false;
    if (plan_.eager && operation == proto::BROADCAST) needed = peer == call.peer();
    if (plan_.eager && operation == proto::REDUCE) needed = call.rank() == call.peer();
    const proto::Operation theirs = operation == proto::SEND   ? proto::RECV
                                    : operation == proto::RECV ? proto::SEND
                                                               : operation;
    const auto started =
        started_.find(ChannelOf(made.call->communicator, peer, theirs, call.rank()));
    if (needed && (started == started_.end() || started->second < call.sequence())) {
      missing.push_back(members[peer]);
    }
  }
  return missing;
}

bool Ranks::Done(int index, Task& task) {
  if (!task.since_ms) task.since_ms = now_ms_;
  bool done = now_ms_ >= *task.since_ms + task.ms;
  for (Made& made : task.calls) {
    const std::vector<int> missing = made.ready_ms ? std::vector<int>() : Missing(made);
    if (!made.ready_ms && missing.empty()) made.ready_ms = now_ms_;
    done &= made.ready_ms && now_ms_ >= *made.ready_ms + made.call->transfer_ms;
    if (plan_.waits_fail && std::ranges::any_of(missing, [&](int peer) { return ended(peer); })) {
      *Emit(index).mutable_failed_wait() = WaitOf(task, Wait::BLOCKED, PidOf(index));
      Raise(index, "RuntimeError: Connection closed by peer", /*from_backend=*/true);
      return true;
    }
  }
  return done;
}

void Ranks::Raise(int rank, const char* text, bool from_backend) {
  proto::Raised& raised = *Emit(rank).mutable_raised();
  raised.set_text(text);
  raised.set_uncaught(true);
  raised.set_from_backend(from_backend);
  ranks_[rank].next = plan_.ranks[rank].size();
  End(rank, kTeardownMs, 1, 0);
}

void Ranks::End(int rank, int after_ms, int status, int signal) {
  auto& ending = ranks_[rank].ending;
  if (ending && ending->first <= now_ms_ + after_ms) return;
  ending.emplace(now_ms_ + after_ms, proto::Exit());
  signal != 0 ? ending->second.set_signal(signal) : ending->second.set_status(status);
}

Wait Ranks::WaitOf(const Task& task, Wait::State state, uint64_t lane) const {
  Wait wait;
  wait.set_id(2 * task.id + (state == Wait::QUEUED));
  wait.set_lane(lane);
  wait.set_state(state);
  wait.set_step(task.step);
  for (const Made& made : task.calls) *wait.add_calls() = made.awaited;
  return wait;
}

void Ranks::ShowWaits(int index) {
  Rank& rank = ranks_[index];
  const auto old = [&](const Task& task) {
    return rank.ended || now_ms_ - task.since_ms.value_or(now_ms_) >= kLookMs;
  };
  proto::Waits waits;
  if (rank.task && !rank.task->calls.empty() && old(*rank.task)) {
    *waits.add_waits() = WaitOf(*rank.task, Wait::BLOCKED, PidOf(index));
  }
  auto launch =
      std::ranges::find_if(rank.stream, [](const Task& task) { return !task.calls.empty(); });
  if (launch != rank.stream.end() && old(rank.stream.front())) {
    Wait& wait = *waits.add_waits() =
        WaitOf(*launch, launch == rank.stream.begin() ? Wait::RUNNING : Wait::QUEUED, kStream);
    std::set<Channel> listed;
    while (++launch != rank.stream.end()) {
      for (const auto& [call, awaited, ready_ms] : launch->calls) {
        const Channel channel =
            ChannelOf(call->communicator, 0, awaited.operation(), awaited.peer());
        if (listed.insert(channel).second) *wait.add_behind() = awaited;
      }
    }
  }
  if (std::string text = waits.SerializeAsString(); text != rank.shown_waits) {
    rank.shown_waits = std::move(text);
    *Emit(index).mutable_waits() = std::move(waits);
  }
}

std::vector<proto::Event> Ranks::TakeEvents(int rank, bool look) {
  if (look && !ended(rank)) ShowWaits(rank);
  return std::exchange(ranks_[rank].events, {});
}

void Ranks::AnswerForStacks(int rank, uint64_t request) {
  if (ended(rank)) return;
  ShowWaits(rank);
  proto::Stacks& stacks = *Emit(rank).mutable_stacks();
  stacks.set_request(request);
  for (int i = 0; i < 1 + (ranks_[rank].spawned != nullptr); ++i) {
    proto::ThreadStack& thread = *stacks.add_threads();
    thread.set_pid(PidOf(rank));
    thread.set_tid(PidOf(rank) + 100 * i);
    thread.set_activity(proto::ThreadStack::SLEEPING);
  }
}

}  // namespace rankwatch::simulation
