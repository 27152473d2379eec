#include "watchdog/analysis/calls/sides.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/btree_map.h"
#include "watchdog/analysis/calls/culprits.h"
#include "watchdog/analysis/calls/keys.h"
#include "watchdog/analysis/calls/signature.h"

namespace rankwatch {
namespace {

using proto::Call;
using proto::Finding;

// Appends the blocks between one rank and the ranks of `variant` whose two ends disagree.
void FindBadBlocks(const proto::Signature& signature, int rank, const Variant& variant,
                   std::vector<proto::Block>& blocks) {
  const proto::Signature& theirs = variant.call.signature();
  if (!IsRagged(signature) && !IsRagged(theirs)) return;
  for (const int peer : variant.ranks) {
    if (auto block = BadBlock(signature, rank, theirs, peer)) blocks.push_back(*block);
  }
}

// A rank whose empty collective was dropped is shown with that call, if it is the one that its
// peers made with data.
const Call& CallAt(const Divergence& divergence, const Variant& variant, int rank) {
  const auto empty = divergence.discarded.find(rank);
  if (empty == divergence.discarded.end()) return variant.call;
  const auto& variants = divergence.at->variants;
  const bool peers_made_it = absl::c_any_of(variants, [&](const Variant& other) {
    return &other != &variant && !divergence.discarded.contains(other.ranks.front()) &&
           other.call.signature().operation() == empty->second.signature().operation();
  });
  return peers_made_it ? empty->second : variant.call;
}

std::vector<Side> GroupIntoSides(const Divergence& divergence, const Definitions& definitions) {
  std::vector<std::pair<int, const Call*>> calls;
  for (const Variant& variant : divergence.at->variants) {
    for (const int rank : variant.ranks)
      calls.emplace_back(rank, &CallAt(divergence, variant, rank));
  }
  // Calls with keys go first, since one without agrees with any of them.
  std::ranges::sort(calls, {}, [](const auto& entry) {
    return std::pair(entry.second->key() == 0 && entry.second->keys() == 0, entry.first);
  });
  std::vector<Side> sides;
  for (const auto& [rank, call] : calls) {
    auto side = absl::c_find_if(sides, [&](const Side& side) {
      return !Difference(side.call->signature(), call->signature()) &&
             CompareKeys(*side.call, *call, definitions) == KeyEvidence::kNone;
    });
    if (side == sides.end()) side = sides.insert(side, {call});
    side->ranks.push_back(rank);
  }
  for (Side& side : sides) absl::c_sort(side.ranks);
  return sides;
}

// For calls that differ only in their sizes by peer. Replaces `sides` with the ranks concerned. One
// rank that is at an end of every bad block, with several peers, is outvoted.
Finding::Basis BlameBlocks(const Position& position, std::vector<Side>& sides,
                           std::vector<proto::Block>& blocks) {
  for (const Variant& sending : position.variants) {
    for (const int sender : sending.ranks) {
      for (const Variant& receiving : position.variants) {
        FindBadBlocks(sending.call.signature(), sender, receiving, blocks);
      }
    }
  }
  std::ranges::sort(blocks, {}, [](const auto& b) { return std::pair(b.sender(), b.receiver()); });
  absl::btree_map<int, size_t> blocks_of;
  for (const proto::Block& block : blocks) {
    ++blocks_of[block.sender()];
    if (block.receiver() != block.sender()) ++blocks_of[block.receiver()];
  }
  Side others, outvoted;
  sides.clear();
  for (const auto& [rank, count] : blocks_of) {
    sides.push_back({position.CallOf(rank), {rank}});
    Side& side = count == blocks.size() ? outvoted : others;
    if (side.ranks.empty()) side.call = position.CallOf(rank);
    side.ranks.push_back(rank);
  }
  if (outvoted.ranks.size() != 1 || others.ranks.size() < 2) return Finding::ALL_INVOLVED;
  sides = {others, outvoted};
  return Finding::MAJORITY;
}

void GoBackToSlip(const Divergence& divergence, Disagreement& found) {
  found.slip = FindSlip(divergence, found.sides[0].ranks.front(), found.sides[1].ranks.front());
  if (!found.slip) return;
  const auto start = found.before.end() - static_cast<ptrdiff_t>(found.slip->back);
  for (Side& side : found.sides) side.call = (*start)->CallOf(side.ranks.front());
  found.after.insert(found.after.begin(), divergence.at);
  found.after.insert(found.after.begin(), start + 1, found.before.end());
  found.before.erase(start, found.before.end());
}

// Without a majority, a call that only one side could have made outranks the earlier order.
void BlameByParting(Disagreement& found, const Definitions& definitions) {
  std::vector<Side>& sides = found.sides;
  const auto part = [&] {
    const int rank = sides[0].ranks.front();
    return FindParting({sides[0].call, sides[1].call},
                       found.before.empty() ? nullptr : found.before.back()->CallOf(rank),
                       found.slip ? std::optional<int>(found.slip->rank != rank) : std::nullopt,
                       definitions);
  };
  found.parting = part();
  if (found.basis == Finding::MAJORITY || sides.size() > 2 || !found.parting.on_own_path) return;
  found.basis = Finding::OWN_PATH;
  if (found.parting.on_own_path == 1) return;
  std::swap(sides[0], sides[1]);
  found.parting = part();
}

}  // namespace

Agreement Judge(const Position& position, const Variant& added, const Definitions& definitions) {
  const proto::Signature& signature = added.call.signature();
  const int rank = added.ranks.back();
  Agreement agreement = Agreement::kAgree;
  for (const Variant& variant : position.variants) {
    const proto::Signature& theirs = variant.call.signature();
    if (&variant != &added) {
      const KeyEvidence keys = CompareKeys(added.call, variant.call, definitions);
      const std::optional<Kind> difference = Difference(signature, theirs);
      const bool may_be_harmless =
          difference == Finding::LAYOUT_MISMATCH && MayBeSymmetric(signature, theirs);
      if (keys == KeyEvidence::kProof || (difference && !may_be_harmless)) {
        return Agreement::kDisagree;
      }
      if (keys == KeyEvidence::kSuspicion || difference) agreement = Agreement::kSuspect;
    }
    if (!IsRagged(signature) && !IsRagged(theirs)) continue;
    for (const int peer : variant.ranks) {
      if (BadBlock(signature, rank, theirs, peer) || BadBlock(theirs, peer, signature, rank)) {
        return Agreement::kDisagree;
      }
    }
  }
  return agreement;
}

Disagreement Compare(const Divergence& divergence, const Positions& after,
                     const Definitions& definitions) {
  Disagreement found = {.sides = GroupIntoSides(divergence, definitions),
                        .before = divergence.before,
                        .after = after};
  std::vector<Side>& sides = found.sides;
  if (sides.size() == 1) {
    found.kind = Finding::SIZE_MISMATCH;
    found.basis = BlameBlocks(*divergence.at, sides, found.blocks);
    return found;
  }
  const bool collective = !IsTransfer(sides[0].call->signature());
  if (collective && divergence.certain && divergence.discarded.empty() && sides.size() == 2) {
    GoBackToSlip(divergence, found);
  }
  found.basis = ChooseReference(sides, found.before);
  if (collective) BlameByParting(found, definitions);
  found.keys = KeysBehind(found.before, found.after, sides, definitions);
  const auto difference = Difference(sides[0].call->signature(), sides[1].call->signature());
  found.kind = found.keys   ? Finding::KEY_MISMATCH
               : found.slip ? Finding::OP_MISMATCH
                            : difference.value_or(Finding::KEY_MISMATCH);
  return found;
}

}  // namespace rankwatch
