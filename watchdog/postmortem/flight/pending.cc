#include "watchdog/postmortem/flight/pending.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "watchdog/wire/calls.h"

namespace rankwatch::flight {
namespace {

using proto::Wait;

constexpr int kMaxWaits = 64;

}  // namespace

std::vector<Pending::Call> Pending::CallsOf(const Dump& dump) {
  std::vector<Call> calls;
  bool has_head = false;
  for (const Entry& entry : dump.entries) {
    if (entry.state == Entry::kFinished) continue;
    const bool joins = entry.same_block && !calls.empty() && calls.back().entry + 1 == &entry;
    const Role role = joins                                            ? calls.back().role
                      : !has_head && !entry.passed                     ? kHead
                      : entry.passed || entry.state == Entry::kStarted ? kBeside
                                                                       : kBehind;
    has_head |= role == kHead;
    calls.push_back({&entry, role});
  }
  return calls;
}

Pending::Pending(const AlignedDumps& aligned) : aligned_(aligned) {
  for (const Dump& dump : aligned.roster().dumps) {
    const std::vector<Call> calls = CallsOf(dump);
    const bool alone = std::ranges::count(calls, kHead, &Call::role) == 1;
    for (const auto [entry, role] : calls) {
      Tally& tally = tallies_[KeyOf(dump, *entry)];
      ++(role == kBehind ? tally.behind : tally.waiting);
      tally.started += entry->state == Entry::kStarted;
      tally.alone += alone && role == kHead;
    }
  }
}

Pending::Key Pending::KeyOf(const Dump& dump, const Entry& entry) const {
  const Form& form = dump.forms[entry.form];
  const auto [communicator, rank] = aligned_.PlaceOf(dump, form);
  if (form.operation == proto::SEND) return {communicator->id, rank, form.peer, entry.sequence};
  if (form.operation == proto::RECV) return {communicator->id, form.peer, rank, entry.sequence};
  return {communicator->id, -1, -1, entry.sequence};
}

bool Pending::FaceEachOther(const Dump& dump, const Entry& transfer) const {
  return transfer.state != Entry::kFinished && tallies_.at(KeyOf(dump, transfer)).alone == 2;
}

// Whether every other member has finished the call or waits in it too, and at least half have
// finished it.
bool Pending::Overtaken(const Dump& dump, const Entry& entry) const {
  const Tally& tally = tallies_.at(KeyOf(dump, entry));
  if (tally.overtaken) return *tally.overtaken;
  const Form& form = dump.forms[entry.form];
  const Communicator& communicator = *aligned_.PlaceOf(dump, form).communicator;
  int made = 0;
  if (!IsTransfer(form.operation)) {
    const auto here = [](const Communicator::Seat& seat) { return seat.dump != nullptr; };
    if (communicator.made_by_all >= entry.sequence)
      made = static_cast<int>(absl::c_count_if(communicator.seats, here));
  } else if (aligned_.CountedInFull(dump, form)) {
    const Dump& peer = *communicator.seats[form.peer].dump;
    const auto other_half = [&](const Entry& other) {
      return other.sequence == entry.sequence && &other != &entry &&
             KeyOf(peer, other) == KeyOf(dump, entry);
    };
    made = 1 + absl::c_any_of(peer.entries, other_half);
  }
  return *(tally.overtaken = tally.behind == 0 && made >= 2 * tally.waiting);
}

proto::AwaitedCall Pending::Awaited(const Dump& dump, const Entry& entry) const {
  const Form& form = dump.forms[entry.form];
  const Place& place = aligned_.PlaceOf(dump, form);
  proto::AwaitedCall call;
  call.set_communicator(place.communicator->id);
  call.set_rank(place.rank);
  call.set_operation(form.operation);
  call.set_sequence(entry.sequence);
  call.set_peer(form.peer);
  return call;
}

proto::Waits Pending::WaitsOf(const Dump& dump, bool head_only) const {
  const std::vector<Call> calls = CallsOf(dump);
  proto::Waits waits;
  const auto open = [&](const Entry& entry, Wait::State state) {
    Wait* wait = waits.add_waits();
    wait->set_id(1 + (&entry - dump.entries.data()));
    wait->set_state(state);
    wait->set_site(dump.forms[entry.form].site);
    wait->set_step(-1);
    return wait;
  };

  Wait* head = nullptr;
  bool overtaken = true, queued = false;
  for (const auto [entry, role] : calls) {
    if (role != kHead) continue;
    if (head == nullptr) head = open(*entry, Wait::RUNNING);
    *head->add_calls() = Awaited(dump, *entry);
    overtaken &= Overtaken(dump, *entry);
    // Starts are recorded only with TORCH_NCCL_ENABLE_TIMING, which a peer's start shows to be on.
    queued |= entry->state == Entry::kScheduled && tallies_.at(KeyOf(dump, *entry)).started > 0;
  }
  overtaken &= head != nullptr;
  if (overtaken || queued) head->set_state(overtaken ? Wait::OVERTAKEN : Wait::QUEUED);

  // The first of each order of calls stands for those after it.
  absl::flat_hash_set<std::tuple<Role, uint32_t, bool, int>> listed;
  for (const auto [entry, role] : calls) {
    const Form& form = dump.forms[entry->form];
    if (role == kHead ||
        !listed.emplace(role, form.group, form.operation == proto::SEND, form.peer).second)
      continue;
    if (role == kBehind) {
      *head->add_behind() = Awaited(dump, *entry);
    } else if (!head_only && !overtaken && waits.waits_size() < kMaxWaits) {
      *open(*entry, Overtaken(dump, *entry) ? Wait::OVERTAKEN : Wait::RUNNING)->add_calls() =
          Awaited(dump, *entry);
    }
  }
  return waits;
}

}  // namespace rankwatch::flight
