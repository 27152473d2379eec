#include "watchdog/report/causes.h"

#include <map>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

using proto::Note;

constexpr size_t kMaxNotesPerRank = 4;

bool Blamed(const proto::Finding& finding, const proto::Side& side) {
  return !side.ranks().empty() && absl::c_binary_search(finding.culprits(), side.ranks(0));
}

// A rank that skipped a backward pass is behind its peers, though it may be one of the many.
bool Explains(const proto::Finding& finding, const proto::Side& side, const Note& note) {
  if (!finding.missing_keys().empty()) return !side.missing_keys().empty();
  return Blamed(finding, side) || note.kind() == Note::SKIPPED_BACKWARD;
}

bool NamesGroundTruth(std::string_view name) {
  return absl::c_any_of(
      std::initializer_list<std::string_view>{"gt_", "target", "box", "label", "annot"},
      [&](std::string_view word) { return absl::StrContainsIgnoreCase(name, word); });
}

// Each note reads "NAME has shape SHAPE" or "NAME". Names with one shape are said together.
std::string EmptyInputs(int rank, const std::vector<const Note*>& notes, std::string_view when) {
  std::map<std::string, std::vector<std::string>> by_shape;
  bool ground_truth = false;
  for (const Note* note : notes) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(note->text(), " has shape ");
    auto& names = by_shape[parts.second];
    if (!absl::c_linear_search(names, parts.first)) names.push_back(parts.first);
    ground_truth |= NamesGroundTruth(parts.first);
  }
  std::string sentence =
      absl::StrCat("Rank ", rank, "'s batch", when,
                   ground_truth ? " had no ground truth:" : " had empty inputs:");
  for (const auto& [shape, names] : by_shape) {
    const bool one = names.size() == 1;
    absl::StrAppend(
        &sentence, " ", ListPhrase(names),
        shape.empty() ? (one ? " is empty" : " are empty") : (one ? " has shape " : " have shape "),
        shape, ";");
  }
  sentence.back() = '.';
  return sentence;
}

std::string Sentence(int rank, const Note& note, std::string_view when) {
  switch (note.kind()) {
    case Note::UNUSED_PARAMETERS:
      return absl::StrCat("On rank ", rank, " no gradient reached ", note.text(), when, ".");
    case Note::SKIPPED_BACKWARD:
      return absl::StrCat("At step ", note.step(), ", rank ", rank,
                          " ran a forward pass with no backward pass after it.");
    case Note::FEWER_OUTPUTS:
      return absl::StrCat("Rank ", rank, "'s forward pass", when, " did not return ", note.text(),
                          ".");
    case Note::HANDLING:
      return absl::StrCat("Rank ", rank, " made a call", when, " while handling ", note.text(),
                          ".");
    case Note::SAMPLES:
      return absl::StrCat("Rank ", rank, "'s samples", when, ": ", note.text(), ".");
    default:
      return absl::StrCat("Rank ", rank, " noted", when, ": \"", note.text(), "\".");
  }
}

}  // namespace

std::vector<std::string> CauseSentences(const proto::Finding& finding) {
  std::map<int, std::vector<const Note*>> by_rank;
  for (const proto::Side& side : finding.sides()) {
    for (const proto::RankNote& entry : side.notes()) {
      if (Explains(finding, side, entry.note())) by_rank[entry.rank()].push_back(&entry.note());
    }
  }
  for (const proto::RankNote& entry : finding.notes())
    by_rank[entry.rank()].push_back(&entry.note());
  const auto when = [&](const Note& note) {
    return note.step() == finding.step() || note.step() < 0
               ? ""
               : absl::StrCat(" at step ", note.step());
  };
  std::vector<std::string> sentences;
  for (auto& [rank, notes] : by_rank) {
    // Later skips follow from the first.
    bool skipped = false;
    std::erase_if(notes, [&](const Note* note) {
      return note->kind() == Note::SKIPPED_BACKWARD && std::exchange(skipped, true);
    });
    const auto others = absl::c_stable_partition(
        notes, [](const Note* note) { return note->kind() == Note::EMPTY_INPUT; });
    if (others != notes.begin()) {
      sentences.push_back(EmptyInputs(rank, {notes.begin(), others}, when(*notes.front())));
    }
    for (auto note = others; note != notes.end() && note - others < int{kMaxNotesPerRank}; ++note) {
      sentences.push_back(Sentence(rank, **note, when(**note)));
    }
  }
  if (const std::string test = RankTest(finding); !test.empty()) {
    sentences.push_back(absl::StrCat("The call is under a test of the rank: ", test));
  }
  return sentences;
}

bool HasCause(const proto::Finding& finding, Note::Kind kind) {
  return absl::c_any_of(finding.sides(), [&](const proto::Side& side) {
    return absl::c_any_of(side.notes(), [&](const proto::RankNote& entry) {
      return entry.note().kind() == kind && Explains(finding, side, entry.note());
    });
  });
}

std::string RankTest(const proto::Finding& finding) {
  for (const proto::Side& side : finding.sides()) {
    const proto::Site& site = LastCall(side).site();
    const bool alone = absl::c_count_if(finding.sides(), [&](const proto::Side& other) {
                         return LastCall(other).site().rank_test() == site.rank_test();
                       }) == 1;
    if (alone && !site.rank_test().empty()) return site.rank_test();
  }
  return "";
}

bool InPython(const proto::Finding& finding) {
  return absl::c_any_of(finding.sides(), [](const proto::Side& side) {
    return LastCall(side).site().file().ends_with(".py");
  });
}

bool CameThrough(const proto::Finding& finding, std::string_view package) {
  return absl::c_any_of(finding.sides(), [&](const proto::Side& side) {
    const proto::Site& site = LastCall(side).site();
    return absl::StrContains(site.via(), package) || absl::StrContains(site.file(), package);
  });
}

}  // namespace rankwatch
