#include "watchdog/analysis/calls/keys.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "watchdog/analysis/calls/signature.h"

namespace rankwatch {
namespace {

using proto::Call;

bool Comparable(const Call& call) {
  return call.key_origin() < Call::DESCRIPTIVE && !IsTransfer(call.signature());
}

// Whether the calls pack the same tensors in another order.
bool Reordered(const Call& a, const Call& b, const Definitions& definitions) {
  if (a.key_origin() != Call::TENSOR_NAMES || b.key_origin() != Call::TENSOR_NAMES ||
      a.keys() == b.keys()) {
    return false;
  }
  const Keys &ours = definitions.keys(a.keys()), &theirs = definitions.keys(b.keys());
  return ours != theirs && ours.size() == theirs.size() && Lacking(ours, theirs).empty();
}

// Each side's names at the places where the sides differ, or nothing unless they are Reordered.
std::optional<std::vector<Keys>> MisplacedNames(std::span<const Side> sides,
                                                const Definitions& definitions) {
  const Call& first = *sides.front().call;
  const auto names = [&](const Side& side) -> const Keys& {
    return definitions.keys(side.call->keys());
  };
  std::vector<const Keys*> lists;
  for (const Side& side : sides) {
    const bool related =
        side.call->keys() == first.keys() || Reordered(first, *side.call, definitions);
    lists.push_back(related ? &names(side) : nullptr);
  }
  const Keys& usual = names(sides.front());
  std::vector<Keys> misplaced(sides.size());
  for (size_t at = 0; at < usual.size(); ++at) {
    const auto differs = [&](const Keys* list) {
      return list != nullptr && (*list)[at] != usual[at];
    };
    if (absl::c_none_of(lists, differs)) continue;
    for (size_t i = 0; i < lists.size(); ++i) {
      if (lists[i] != nullptr) misplaced[i].push_back((*lists[i])[at]);
    }
  }
  return misplaced.front().empty() ? std::nullopt : std::optional(misplaced);
}

bool InLoop(const Call* call) {
  return call != nullptr && Comparable(*call) && call->key() != 0 && call->keys() != 0 &&
         !call->keys_remembered();
}

bool ListHas(const Call& call, std::string_view key, const Definitions& definitions) {
  return !key.empty() && absl::c_linear_search(definitions.keys(call.keys()), key);
}

// If the side's call goes on with a loop, returns the position of that loop's previous key. A key
// may take several calls, as when a barrier comes before each reduction.
const Position* PreviousTurn(const Side& side, const Positions& before,
                             const Definitions& definitions) {
  if (!InLoop(side.call)) return nullptr;
  const Keys& list = definitions.keys(side.call->keys());
  for (const auto& position : std::views::reverse(before)) {
    const Call* earlier = position->CallOf(side.ranks.front());
    if (!InLoop(earlier)) return nullptr;
    if (earlier->key() == side.call->key()) continue;
    const bool precedes = absl::c_find(list, definitions.key(earlier->key())) <
                          absl::c_find(list, definitions.key(side.call->key()));
    return precedes ? position.get() : nullptr;
  }
  return nullptr;
}

// The list of the loop that the side was in at the divergence, or had just come to the end of.
// `turn` is the PreviousTurn of any side that has one.
const Keys& LoopOf(const Side& side, const Positions& before, const Position* turn,
                   const Definitions& definitions) {
  const Call* previous = turn != nullptr ? turn->CallOf(side.ranks.front()) : nullptr;
  if (InLoop(previous) && PreviousTurn(side, before, definitions) == nullptr) {
    return definitions.keys(previous->keys());
  }
  const bool listed = Comparable(*side.call) && !side.call->keys_remembered();
  return definitions.keys(listed ? side.call->keys() : 0);
}

// Inferred keys of two unrelated loops say that the ranks are in different places, not why.
bool Related(const Call& a, const Call& b, const Definitions& definitions) {
  const Keys& keys = definitions.keys(a.keys());
  return std::max(a.key_origin(), b.key_origin()) == Call::EXPLICIT || a.site() == b.site() ||
         Lacking(definitions.keys(b.keys()), keys).size() < keys.size();
}

// For ranks that name each key but give no list. Finds where `ahead` last followed `expected`, and
// returns the keys from the one up to the other, less those that the side has reduced since.
Keys SkippedKeys(const Call& expected, const Side& ahead, const Positions& before,
                 const Positions& after, const Definitions& definitions) {
  Keys skipped;
  bool found_end = false;
  for (const auto& position : std::views::reverse(before)) {
    if (position->variants.empty()) return {};
    const Call& call = position->variants.front().call;
    if (call.key() == ahead.call->key()) {
      found_end = true;
      skipped.clear();
      continue;
    }
    // Keys at the end of a step are followed by the first key of the next.
    if (call.key() != 0 && (found_end || ahead.call->step() > expected.step())) {
      skipped.emplace(skipped.begin(), definitions.key(call.key()));
    }
    if (call.key() != expected.key() || skipped.empty()) continue;
    for (const auto& later : after) {
      const Call* next = later->CallOf(ahead.ranks.front());
      if (next == nullptr || next->step() != expected.step()) break;
      std::erase(skipped, definitions.key(next->key()));
    }
    return skipped;
  }
  return {};
}

// For two sides whose lists are equal, though they are at different keys: a list may hold keys that
// its rank passes over. Takes those out of the list of the side that is further on.
void DropPassedKeys(std::span<const Side> sides, const Positions& before, const Positions& after,
                    const Definitions& definitions, std::vector<Keys>& lists) {
  const auto place = [&](int side) {
    const Call& call = *sides[side].call;
    const auto key = absl::c_find(lists[side], definitions.key(call.key()));
    return std::pair(call.step(), key - lists[side].begin());
  };
  const int ahead = place(0) < place(1), behind = 1 - ahead;
  const int rank = sides[ahead].ranks.front();
  const auto [step, first] = place(behind);
  const auto end = place(ahead).first == step ? place(ahead).second : std::ssize(lists[ahead]);
  if (first >= end) return;
  Keys passed(lists[ahead].begin() + first, lists[ahead].begin() + end);
  // An inferred list is in the loop's order, so a later call with a key that was passed is of the
  // next turn. Only a list that the program gave may be gone through in another order.
  const bool any_order = sides[ahead].call->key_origin() == Call::EXPLICIT;
  for (const Positions* positions : {&before, &after}) {
    for (const auto& position : *positions) {
      const Call* call = position->CallOf(rank);
      const bool counts = positions == &after ? any_order : position == before.back();
      if (call != nullptr && counts && call->step() == step) {
        std::erase(passed, definitions.key(call->key()));
      }
    }
  }
  lists[ahead] = Lacking(passed, lists[ahead]);
}

}  // namespace

KeyEvidence CompareKeys(const Call& a, const Call& b, const Definitions& definitions) {
  if (Reordered(a, b, definitions)) return KeyEvidence::kProof;
  if (!Comparable(a) || !Comparable(b)) return KeyEvidence::kNone;
  const bool keyed = a.key() != 0 && b.key() != 0;
  const bool packed = a.key() == 0 && b.key() == 0 && a.keys() != 0 && b.keys() != 0;
  if (!(keyed && a.key() != b.key()) && !(packed && a.keys() != b.keys())) {
    return KeyEvidence::kNone;
  }
  const Call::KeyOrigin weaker = std::max(a.key_origin(), b.key_origin());
  if (weaker == Call::EXPLICIT) return KeyEvidence::kProof;
  const bool misplaced = keyed && (ListHas(a, definitions.key(b.key()), definitions) ||
                                   ListHas(b, definitions.key(a.key()), definitions));
  if (!misplaced && weaker == Call::HINT) return KeyEvidence::kHint;
  return misplaced && weaker == Call::INFERRED ? KeyEvidence::kProof : KeyEvidence::kSuspicion;
}

std::optional<std::vector<Keys>> KeysBehind(const Positions& before, const Positions& after,
                                            std::span<const Side> sides,
                                            const Definitions& definitions) {
  if (auto names = MisplacedNames(sides, definitions)) return names;
  const Position* turn = nullptr;
  for (const Side& side : sides) {
    if (turn == nullptr) turn = PreviousTurn(side, before, definitions);
  }
  std::vector<Keys> lists;
  for (const Side& side : sides) lists.push_back(LoopOf(side, before, turn, definitions));

  bool behind = false;
  for (size_t i = 0; i < sides.size(); ++i) {
    for (size_t j = 0; j < sides.size(); ++j) {
      const Call& call = *sides[i].call;
      behind |= CompareKeys(call, *sides[j].call, definitions) != KeyEvidence::kNone &&
                Related(call, *sides[j].call, definitions);
      // The other side ran out of keys and went on to something else.
      behind |= InLoop(&call) && !lists[j].empty() && call.key() != sides[j].call->key() &&
                turn != nullptr && !absl::c_linear_search(lists[j], definitions.key(call.key()));
    }
  }
  if (!behind) return std::nullopt;

  if (sides.size() == 2 && lists[0].empty() && lists[1].empty()) {
    const Keys skipped = SkippedKeys(*sides[0].call, sides[1], before, after, definitions);
    if (!skipped.empty()) {
      lists = {skipped, {std::string(definitions.key(sides[1].call->key()))}};
      lists[0].push_back(lists[1].front());
    }
  } else if (sides.size() == 2 && lists[0] == lists[1] && InLoop(sides[0].call) &&
             InLoop(sides[1].call)) {
    DropPassedKeys(sides, before, after, definitions, lists);
  }
  return lists;
}

std::optional<std::vector<Keys>> PackedNames(std::span<const Side> sides,
                                             const Definitions& definitions) {
  std::vector<Keys> lists;
  for (const Side& side : sides) {
    const Call& call = *side.call;
    if (call.key_origin() != Call::DESCRIPTIVE || call.key() != sides.front().call->key() ||
        call.keys() == 0 ||
        absl::c_linear_search(definitions.keys(call.keys()), definitions.key(call.key()))) {
      return std::nullopt;
    }
    lists.push_back(definitions.keys(call.keys()));
  }
  return lists;
}

Keys Lacking(const Keys& some, const Keys& all) {
  const absl::flat_hash_set<std::string_view> present(some.begin(), some.end());
  Keys lacking;
  absl::c_copy_if(all, std::back_inserter(lacking),
                  [&](const std::string& key) { return !present.contains(key); });
  return lacking;
}

}  // namespace rankwatch
