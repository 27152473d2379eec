#include "watchdog/postmortem/flight/aligned_dumps.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "watchdog/wire/calls.h"

namespace rankwatch::flight {
namespace {

using Seat = Communicator::Seat;

// The key of a group's status in a dump that has no entry of the group. A rank numbers its groups
// as it makes them, and most names count up too. Failing that, a peer with the same keys tells.
std::optional<int64_t> LocalId(const Dump& dump, const std::string& name, const Seat& peer) {
  std::map<int64_t, std::string_view> names;
  for (const auto& [each, members] : dump.members) {
    if (int64_t number = 0; absl::SimpleAtoi(each, &number)) names[number] = each;
  }
  if (names.size() == dump.members.size() && names.size() == dump.last_enqueued.size()) {
    std::map<std::string_view, int64_t> ids;
    auto status = dump.last_enqueued.begin();
    for (const auto& [number, each] : names) ids[each] = (status++)->first;
    const auto agrees = [&](const Group& group) {
      return ids.contains(group.name) && ids.at(group.name) == group.local_id;
    };
    if (ids.contains(name) && absl::c_all_of(dump.groups, agrees)) return ids.at(name);
  }
  const auto key = [](const auto& status) { return status.first; };
  const bool alike =
      std::ranges::equal(dump.last_enqueued, peer.dump->last_enqueued, {}, key, key) &&
      std::ranges::count(dump.groups, peer.group->local_id, &Group::local_id) == 0;
  return alike ? std::optional(peer.group->local_id) : std::nullopt;
}

// A status counts collectives only under NCCL, and only in a group with no sends or receives.
const Seat* SeatWithTrueStatus(const Communicator& communicator) {
  const Seat* found = nullptr;
  for (const Seat& seat : communicator.seats) {
    if (seat.group == nullptr) continue;
    if (seat.group->has_transfers || communicator.on_host) return nullptr;
    const auto status = seat.dump->last_enqueued.find(seat.group->local_id);
    if (status != seat.dump->last_enqueued.end() && status->second == seat.reached) found = &seat;
  }
  return found;
}

// A member with no entry has nothing pending in the group. Without a status, it is taken to have
// made what has finished elsewhere, and no more.
void FindReach(Communicator& communicator) {
  const Seat* model = SeatWithTrueStatus(communicator);
  communicator.made_by_all = UINT32_MAX;
  for (Seat& seat : communicator.seats) {
    if (seat.dump == nullptr) continue;
    if (seat.group == nullptr && !seat.dump->whole) {
      const auto id =
          model != nullptr ? LocalId(*seat.dump, communicator.name, *model) : std::nullopt;
      const auto status = id ? seat.dump->last_enqueued.find(*id) : seat.dump->last_enqueued.end();
      seat.reached = status != seat.dump->last_enqueued.end()
                         ? std::clamp<int64_t>(status->second, 0, UINT32_MAX)
                         : communicator.finished_somewhere;
    }
    communicator.made_by_all = std::min(communicator.made_by_all, seat.reached);
  }
}

}  // namespace

AlignedDumps::AlignedDumps(Roster& roster) : roster_(roster) {
  FindCommunicators();
  for (Dump& dump : roster_.dumps) Number(dump);
  for (Communicator& communicator : communicators_) FindReach(communicator);
  for (Dump& dump : roster_.dumps) Correct(dump);
}

void AlignedDumps::FindCommunicators() {
  std::vector<Dump*> by_rank(roster_.world_size);
  // The list of members may be one of several equal ones, and is null if the dump has none.
  std::map<std::tuple<std::string_view, bool, const void*>, Communicator*> by_list;
  std::map<std::tuple<std::string_view, bool, std::vector<int>>, Communicator*> by_members;
  for (Dump& dump : roster_.dumps) {
    by_rank[dump.rank] = &dump;
    std::vector<Place>& places = places_.emplace_back();
    for (const Group& group : dump.groups) {
      const auto listed = group.name.empty() ? dump.members.end() : dump.members.find(group.name);
      const std::vector<int>* list = listed != dump.members.end() ? listed->second.get() : nullptr;
      Communicator*& known = by_list[{group.name, group.on_host, list}];
      if (known == nullptr) {
        std::vector<int> members(group.is_world ? roster_.world_size : 0);
        std::iota(members.begin(), members.end(), 0);
        if (list != nullptr) members = *list;
        Communicator*& equal = by_members[{group.name, group.on_host, members}];
        if (equal == nullptr) {
          equal = &communicators_.emplace_back(kFirstId + communicators_.size(), group.name,
                                               group.on_host, members.empty(), members);
        }
        known = equal;
      }
      std::vector<int>& members = known->members;
      if (known->guessed) members.push_back(dump.rank);
      auto member = std::ranges::lower_bound(members, dump.rank);
      if (member == members.end() || *member != dump.rank)
        member = absl::c_find(members, dump.rank);
      places.push_back({known, static_cast<int>(member - members.begin())});
      known->seats.resize(members.size());
      known->seats[places.back().rank].group = &group;
      known->renumbered |= group.skips_numbers;
    }
  }
  for (Communicator& communicator : communicators_) {
    for (size_t i = 0; i < communicator.seats.size(); ++i) {
      const Dump* dump = communicator.seats[i].dump = by_rank[communicator.members[i]];
      communicator.whole &= dump == nullptr || dump->whole;
    }
  }
}

bool AlignedDumps::CountedInFull(const Dump& dump, const Form& transfer) const {
  const std::vector<Seat>& seats = PlaceOf(dump, transfer).communicator->seats;
  const Dump* peer =
      static_cast<size_t>(transfer.peer) < seats.size() ? seats[transfer.peer].dump : nullptr;
  return dump.whole && peer != nullptr && peer->whole;
}

// A rank counts its sends and receives over all of its peers, which pairs none of them. Each pair
// of ranks keeps them in order, so the pending ones go together from the first.
void AlignedDumps::Number(Dump& dump) {
  absl::flat_hash_map<std::tuple<uint32_t, bool, int>, uint32_t> counts;
  for (Entry& entry : dump.entries) {
    const Form& form = dump.forms[entry.form];
    const auto [communicator, rank] = PlaceOf(dump, form);
    const bool transfer = IsTransfer(form.operation), finished = entry.state == Entry::kFinished;
    Seat& seat = communicator->seats[rank];
    if (transfer && !communicator->renumbered)
      seat.reached = std::max(seat.reached, entry.sequence);
    if (transfer || communicator->renumbered) {
      const bool counted =
          !finished || (transfer ? CountedInFull(dump, form) : communicator->whole);
      entry.sequence =
          counted ? ++counts[{form.group, form.operation == proto::SEND, form.peer}] : 0;
      unpaired_ += !counted;
    }
    if (transfer || entry.sequence == 0) continue;
    if (seat.first == 0) seat.first = entry.sequence;
    seat.reached = entry.sequence;
    // Under Gloo a call that has timed out looks finished too, and it is the last.
    const bool last_on_host = communicator->on_host && &entry == &dump.entries.back();
    communicator->finished_somewhere =
        std::max(communicator->finished_somewhere, entry.sequence - (!finished || last_on_host));
    if (finished)
      communicator->ended_somewhere = std::max(communicator->ended_somewhere, entry.sequence);
  }
}

// Gloo marks a call as over only after it has returned, and also when it has failed.
void AlignedDumps::Correct(Dump& dump) const {
  for (Entry& entry : dump.entries) {
    const Form& form = dump.forms[entry.form];
    const Communicator& communicator = *PlaceOf(dump, form).communicator;
    if (!communicator.on_host || IsTransfer(form.operation)) continue;
    const bool finished =
        entry.sequence <= std::min(communicator.made_by_all, communicator.ended_somewhere);
    entry.state = finished ? Entry::kFinished : Entry::kStarted;
    entry.passed = false;
  }
}

}  // namespace rankwatch::flight
