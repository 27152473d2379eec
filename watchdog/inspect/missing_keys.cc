#include "watchdog/inspect/missing_keys.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/keys.h"
#include "watchdog/analysis/findings/episodes.h"

namespace rankwatch::inspect {
namespace {

using proto::Dictionary;
using proto::Finding;
using proto::SeenRank;

// The ranks that have the variable, by its keys.
using Holders = std::map<Keys, std::vector<int>>;

Holders HoldersOf(const std::string& name, const std::vector<const SeenRank*>& ranks) {
  Holders holders;
  for (const SeenRank* rank : ranks) {
    const auto own = std::ranges::find(rank->dictionaries(), name, &Dictionary::name);
    if (own != rank->dictionaries().end())
      holders[{own->keys().begin(), own->keys().end()}].push_back(rank->rank());
  }
  return holders;
}

std::optional<Finding> Compare(const Holders& holders, const Dictionary& loop) {
  const auto& [most, usual] =
      *std::ranges::max_element(holders, {}, [](const auto& entry) { return entry.first.size(); });
  Finding finding = NewFinding(Finding::KEY_MISMATCH, Finding::WARNING);
  const auto add_side = [&](const Keys& keys, const std::vector<int>& ranks) -> proto::Side& {
    proto::Side& side = *finding.add_sides();
    side.mutable_ranks()->Assign(ranks.begin(), ranks.end());
    side.mutable_keys()->Assign(keys.begin(), keys.end());
    return side;
  };
  add_side(most, usual);
  for (const auto& [keys, ranks] : holders) {
    const Keys lacking = Lacking(keys, most);
    const auto in_loop = [&](const std::string& key) {
      return absl::c_linear_search(loop.keys(), key);
    };
    if (lacking.empty() || !absl::c_all_of(lacking, in_loop)) continue;
    add_side(keys, ranks).mutable_missing_keys()->Assign(lacking.begin(), lacking.end());
    finding.mutable_culprits()->Add(ranks.begin(), ranks.end());
    for (const std::string& key : lacking) {
      if (!absl::c_linear_search(finding.missing_keys(), key)) finding.add_missing_keys(key);
    }
  }
  absl::c_sort(*finding.mutable_culprits());
  return finding.culprits().empty() ? std::nullopt : std::optional(finding);
}

}  // namespace

const Dictionary* LoopOverKeys(const SeenRank& rank) {
  const bool has_loop = !rank.dictionaries().empty() && !rank.dictionaries(0).current_key().empty();
  return has_loop ? &rank.dictionaries(0) : nullptr;
}

std::optional<Finding> MissingKeys(const std::vector<const SeenRank*>& waiting) {
  const SeenRank* looping = nullptr;
  for (const SeenRank* rank : waiting) {
    const Dictionary* loop = LoopOverKeys(*rank);
    if (loop != nullptr &&
        (looping == nullptr || loop->keys_size() > LoopOverKeys(*looping)->keys_size()))
      looping = rank;
  }
  if (looping == nullptr) return std::nullopt;
  // A rank that has left the loop may still have the dictionary in a caller's frame.
  for (const Dictionary& each : looping->dictionaries()) {
    const Holders holders = HoldersOf(each.name(), waiting);
    if (std::optional<Finding> finding = Compare(holders, *LoopOverKeys(*looping))) return finding;
    // If all are in the loop with the same keys, a dictionary that differs is only being filled.
    if (holders.size() == 1 && holders.begin()->second.size() == waiting.size() &&
        &each == LoopOverKeys(*looping))
      break;
  }
  return std::nullopt;
}

}  // namespace rankwatch::inspect
