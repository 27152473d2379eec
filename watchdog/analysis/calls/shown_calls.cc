#include "watchdog/analysis/calls/shown_calls.h"

#include <algorithm>
#include <span>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/signature.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

constexpr size_t kEarlierCallsShown = 2, kContextCalls = 8;

// What every rank outside the side noted too cannot be why the side differs.
bool EveryPeerNoted(const proto::Note& note, const Side& side, const Divergence& divergence) {
  return absl::c_all_of(divergence.notes, [&](const auto& entry) {
    return absl::c_binary_search(side.ranks, entry.first) ||
           absl::c_any_of(entry.second, [&](const proto::Note& theirs) {
             return SayTheSame(theirs, note) &&
                    (!ChangesCourse(note) || theirs.step() == note.step());
           });
  });
}

}  // namespace

proto::ShownCall ShowCall(const proto::Call& call, const Definitions& definitions,
                          const std::function<int(int)>& global) {
  proto::ShownCall shown;
  shown.set_sequence(call.sequence());
  *shown.mutable_signature() = call.signature();
  if (HasRoot(call.signature().operation()) || IsTransfer(call.signature())) {
    shown.mutable_signature()->set_peer(global(call.signature().peer()));
  }
  shown.set_key(definitions.key(call.key()));
  if (call.key() == 0) shown.set_packed_keys(definitions.keys(call.keys()).size());
  shown.set_keys_remembered(call.keys_remembered());
  *shown.mutable_site() = definitions.site(call.site());
  if (call.step() >= 0) shown.set_step(call.step());
  return shown;
}

proto::RankNote ShowNote(int rank, const proto::Note& note, const Definitions& definitions) {
  proto::RankNote shown;
  shown.set_rank(rank);
  *shown.mutable_note() = note;
  if (definitions.site(note.site()).has_path())
    *shown.mutable_site() = definitions.site(note.site());
  return shown;
}

proto::Side ShowSide(const Side& side, const Positions& before, const Divergence& divergence,
                     const Definitions& definitions, const std::function<int(int)>& global) {
  proto::Side shown;
  for (const int rank : side.ranks) shown.add_ranks(global(rank));
  absl::c_sort(*shown.mutable_ranks());

  const std::span earlier(before);
  for (const auto& position : earlier.last(std::min(earlier.size(), kEarlierCallsShown))) {
    if (const proto::Call* call = position->CallOf(side.ranks.front())) {
      *shown.add_calls() = ShowCall(*call, definitions, global);
      shown.mutable_calls()->rbegin()->mutable_site()->clear_path();
    }
  }
  *shown.add_calls() = ShowCall(*side.call, definitions, global);

  int ranks_with_notes = 0;
  for (const int rank : side.ranks) {
    const auto notes = divergence.notes.find(rank);
    if (notes == divergence.notes.end()) continue;
    const int before = shown.notes_size();
    for (const proto::Note& note : notes->second) {
      if (EveryPeerNoted(note, side, divergence)) continue;
      *shown.add_notes() = ShowNote(global(rank), note, definitions);
    }
    if (shown.notes_size() > before && ++ranks_with_notes == kRanksWithNotesShown) break;
  }
  return shown;
}

void ShowContext(const Side& side, const Positions& before, const Positions& after,
                 const Definitions& definitions, const std::function<int(int)>& global,
                 proto::Side& shown) {
  const auto show = [&](const Positions& positions, size_t first, size_t end, auto& calls) {
    for (size_t i = first; i < end; ++i) {
      const proto::Call* call = positions[i]->CallOf(side.ranks.front());
      if (call == nullptr) continue;
      *calls.Add() = ShowCall(*call, definitions, global);
      // Every agent of a large job is sent the report.
      calls.rbegin()->mutable_site()->clear_code();
      calls.rbegin()->mutable_site()->clear_path();
    }
  };
  const size_t end = before.size() - std::min(before.size(), kEarlierCallsShown);
  show(before, end - std::min(end, kContextCalls), end, *shown.mutable_earlier_calls());
  show(after, 0, std::min(after.size(), kContextCalls), *shown.mutable_later_calls());
}

}  // namespace rankwatch
