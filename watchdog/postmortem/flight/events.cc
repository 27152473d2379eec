#include "watchdog/postmortem/flight/events.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "watchdog/postmortem/dead_job.h"
#include "watchdog/wire/calls.h"

namespace rankwatch::flight {
namespace {

static_assert(DeadJob::kWorld < AlignedDumps::kFirstId);

// Ranks take turns at making calls, so that their state is still in the cache for the next one.
constexpr size_t kRanksPerTurn = 128, kRoundsPerTurn = 32;

// Rings wrap at different points, so the calls start from the earliest that any member has. One
// that has no collective joins after the calls, or joins again, at the point that it had reached.
void AddJoins(const Communicator& communicator, bool with_calls, proto::Batch& batch) {
  uint32_t before = UINT32_MAX;
  for (const Communicator::Seat& seat : communicator.seats) {
    if (seat.first != 0) before = std::min(before, seat.first - 1);
  }
  bool listed = !with_calls;
  for (int rank = 0; rank < std::ssize(communicator.seats); ++rank) {
    const Communicator::Seat& seat = communicator.seats[rank];
    if (seat.dump == nullptr || (with_calls ? seat.group == nullptr : seat.first != 0)) continue;
    if (!with_calls && seat.group != nullptr) {
      proto::Leave& leave = *DeadJob::AddEvent(seat.dump->rank, batch).mutable_leave();
      leave.set_communicator(communicator.id);
      leave.set_rank(rank);
    }
    proto::Join& join = *DeadJob::AddEvent(seat.dump->rank, batch).mutable_join();
    join.set_communicator(communicator.id);
    join.set_rank(rank);
    join.set_size(static_cast<int>(communicator.seats.size()));
    join.set_resumes_after(with_calls ? std::min(before, seat.reached) : seat.reached);
    join.set_verified(with_calls ? join.resumes_after() : 0);
    if (!std::exchange(listed, true)) {
      join.mutable_members()->Assign(communicator.members.begin(), communicator.members.end());
    }
  }
}

}  // namespace

Events::Events(const AlignedDumps& aligned) : aligned_(aligned), pending_(aligned) {
  FindBadExchanges();
}

// A dump has only the totals that a rank sends and receives, and ranks may rightly differ in them.
// They are wrong if they do not add up, or if they look like even splits and the call is stuck.
void Events::FindBadExchanges() {
  struct Totals {
    size_t ranks = 0;
    uint64_t sent = 0, received = 0, first_sent = 0;
    bool even = true, sent_alike = true, pending = false;
  };
  absl::flat_hash_map<std::pair<const Communicator*, uint32_t>, Totals> exchanges;
  for (const Dump& dump : aligned_.roster().dumps) {
    for (const Entry& entry : dump.entries) {
      const Form& form = dump.forms[entry.form];
      if (form.operation != proto::ALL_TO_ALL || entry.sequence == 0) continue;
      Totals& totals = exchanges[{aligned_.PlaceOf(dump, form).communicator, entry.sequence}];
      if (totals.ranks++ == 0) totals.first_sent = form.count;
      totals.sent += form.count;
      totals.received += form.received;
      totals.even &= form.count == form.received;
      totals.sent_alike &= form.count == totals.first_sent;
      totals.pending |= entry.state != Entry::kFinished;
    }
  }
  for (const auto& [call, totals] : exchanges) {
    const Communicator& communicator = *call.first;
    const bool uneven = totals.even && totals.pending && !totals.sent_alike;
    if (totals.ranks == communicator.seats.size() && !communicator.guessed &&
        totals.received != 0 && (totals.sent != totals.received || uneven)) {
      bad_exchanges_[{communicator.id, call.second}] = totals.sent_alike;
    }
  }
}

proto::Signature Events::SignatureOf(const Dump& dump, const Entry& entry) const {
  const Form& form = dump.forms[entry.form];
  proto::Signature signature;
  signature.set_operation(form.operation);
  signature.set_data_type(form.type);
  signature.set_count(form.count);
  signature.set_peer(form.peer);
  signature.mutable_shape()->Assign(form.shape.begin(), form.shape.end());
  if (form.operation == proto::ALL_REDUCE || form.operation == proto::REDUCE ||
      form.operation == proto::REDUCE_SCATTER) {
    signature.set_reduction(proto::ANY_REDUCTION);
  } else if (IsTransfer(form.operation)) {
    signature.set_sizes_unknown(!aligned_.CountedInFull(dump, form) &&
                                !pending_.FaceEachOther(dump, entry));
  } else if (form.operation == proto::ALL_TO_ALL) {
    const auto bad =
        bad_exchanges_.find({aligned_.PlaceOf(dump, form).communicator->id, entry.sequence});
    signature.set_sizes_unknown(bad == bad_exchanges_.end());
    signature.set_count(signature.sizes_unknown() ? 0 : bad->second ? form.received : form.count);
  }
  return signature;
}

proto::Batch Events::Opening() const {
  const Roster& roster = aligned_.roster();
  proto::Batch batch;
  absl::flat_hash_set<uint64_t> sites;
  for (const Dump& dump : roster.dumps) {
    DeadJob::AddRank(dump.rank, roster.world_size, batch);
    for (const auto& [id, site] : dump.sites) {
      if (sites.insert(id).second) *DeadJob::AddEvent(dump.rank, batch).mutable_site() = site;
    }
  }
  // Later groups' names are out of step because of the first.
  const auto first = std::ranges::min_element(roster.disputed, {}, [](const std::string& name) {
    return std::pair(name.size(), std::string_view(name));
  });
  for (const Dump& dump : roster.dumps) {
    if (first == roster.disputed.end() || !dump.members.contains(*first)) continue;
    const std::vector<int>& members = *dump.members.at(*first);
    proto::Group& group = *DeadJob::AddEvent(dump.rank, batch).mutable_group();
    group.set_rank(dump.rank);
    group.set_world_size(roster.world_size);
    group.mutable_members()->Assign(members.begin(), members.end());
    group.set_connecting(true);
  }
  for (const Communicator& communicator : aligned_.communicators())
    AddJoins(communicator, true, batch);
  return batch;
}

proto::Batch Events::Closing() const {
  proto::Batch batch;
  for (const Communicator& communicator : aligned_.communicators())
    AddJoins(communicator, false, batch);
  for (const Dump& dump : aligned_.roster().dumps) {
    if (dump.stack.empty()) continue;
    DeadJob::AddEvent(dump.rank, batch)
        .mutable_stacks()
        ->add_threads()
        ->mutable_python()
        ->Assign(dump.stack.begin(), dump.stack.end());
  }
  return batch;
}

// Each rank makes its next call, and equal collectives are merged as an agent would.
void Events::AddRound(std::span<const Dump* const> dumps, size_t round, proto::Batch& batch) const {
  struct Merged {
    const Form* form;
    proto::Call* call;
  };
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, Merged> merged;
  for (const Dump* dump : dumps) {
    if (round >= dump->entries.size()) continue;
    const Entry& entry = dump->entries[round];
    const Form& form = dump->forms[entry.form];
    const auto [communicator, rank] = aligned_.PlaceOf(*dump, form);
    Merged alone = {};
    Merged& peers = IsTransfer(form.operation) ? alone : merged[{communicator->id, entry.sequence}];
    if (peers.call != nullptr && peers.form->call() == form.call()) {
      peers.call->add_also_ranks(rank);
      peers.call->add_also_processes(dump->rank + 1);
      continue;
    }
    peers = {&form, DeadJob::AddEvent(dump->rank, batch).mutable_call()};
    peers.call->set_communicator(communicator->id);
    peers.call->set_rank(rank);
    peers.call->set_sequence(entry.sequence);
    *peers.call->mutable_signature() = SignatureOf(*dump, entry);
    peers.call->set_site(form.site);
    peers.call->set_step(-1);
  }
}

void Events::Play(absl::FunctionRef<void(const proto::Batch&, size_t round)> take) const {
  take(Opening(), 0);
  std::vector<const Dump*> dumps;
  for (const Dump& dump : aligned_.roster().dumps) dumps.push_back(&dump);
  size_t start = 0;
  for (google::protobuf::Arena arena; !dumps.empty(); start += kRoundsPerTurn) {
    std::erase_if(dumps, [&](const Dump* dump) { return start >= dump->entries.size(); });
    for (size_t first = 0; first < dumps.size(); first += kRanksPerTurn, arena.Reset()) {
      const auto turn =
          std::span(dumps).subspan(first, std::min(kRanksPerTurn, dumps.size() - first));
      for (size_t round = start; round < start + kRoundsPerTurn; ++round) {
        proto::Batch& batch = *google::protobuf::Arena::Create<proto::Batch>(&arena);
        AddRound(turn, round, batch);
        take(batch, start);
      }
    }
  }
  take(Closing(), start);
}

proto::Batch Events::Waits(bool heads_only) const {
  proto::Batch batch;
  for (const Dump& dump : aligned_.roster().dumps) {
    *DeadJob::AddEvent(dump.rank, batch).mutable_waits() = pending_.WaitsOf(dump, heads_only);
  }
  return batch;
}

proto::Batch Events::MissingRanks() const {
  proto::Batch batch;
  for (const int rank : aligned_.roster().missing)
    DeadJob::AddRank(rank, aligned_.roster().world_size, batch);
  return batch;
}

}  // namespace rankwatch::flight
