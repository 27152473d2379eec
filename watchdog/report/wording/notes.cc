#include "watchdog/report/wording/notes.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "watchdog/report/wording/paths.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

using proto::Note;

constexpr size_t kMaxNotesPerRank = 4;

bool Blamed(const proto::Finding& finding, const proto::Side& side) {
  return !side.ranks().empty() && absl::c_binary_search(finding.culprits(), side.ranks(0));
}

// A rank that changed its course is the cause, though it may be one of the many.
bool Explains(const proto::Finding& finding, const proto::Side& side, const Note& note) {
  if (!finding.missing_keys().empty()) return !side.missing_keys().empty();
  return Blamed(finding, side) || ChangesCourse(note);
}

bool NamesGroundTruth(std::string_view name) {
  return absl::c_any_of(
      std::initializer_list<std::string_view>{"gt_", "target", "box", "label", "annot"},
      [&](std::string_view word) { return absl::StrContainsIgnoreCase(name, word); });
}

std::string ShapePhrase(const Note& note) {
  return note.shape().empty() ? "" : absl::StrCat("[", absl::StrJoin(note.shape(), ", "), "]");
}

void AddText(proto::RankNote& entry) {
  Note& note = *entry.mutable_note();
  if (note.names().empty()) return;
  std::vector<std::string> items(note.names().begin(), note.names().end());
  for (int i = 0; i < std::min(note.names_size(), note.values_size()); ++i)
    items[i] += " " + note.values(i);
  note.set_text(note.kind() == Note::SAMPLES ? absl::StrJoin(items, ", ")
                                             : ListPhrase(items, note.more_names()));
  if (!note.shape().empty()) absl::StrAppend(note.mutable_text(), " has shape ", ShapePhrase(note));
}

// Inputs with one shape are said together.
std::string EmptyInputs(int rank, const std::vector<const proto::RankNote*>& notes,
                        std::string_view when) {
  std::map<std::string, std::vector<std::string>> by_shape;
  bool ground_truth = false;
  for (const proto::RankNote* entry : notes) {
    const Note* note = &entry->note();
    const std::string& name = note->names().empty() ? note->text() : note->names(0);
    auto& names = by_shape[ShapePhrase(*note)];
    if (!absl::c_linear_search(names, name)) names.push_back(name);
    ground_truth |= NamesGroundTruth(name);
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

std::string Sentence(const proto::RankNote& entry, std::string_view when) {
  const int rank = entry.rank();
  const Note& note = entry.note();
  switch (note.kind()) {
    case Note::UNUSED_PARAMETERS:
      return absl::StrCat(
          "On rank ", rank, " no gradient reached ", note.text(), when, ".",
          entry.has_site() ? "\nThe module is called at " + PlacePhrase(entry.site()) : "");
    case Note::REENTRANT_BACKWARD:
      return absl::StrCat("Rank ", rank, "'s model has reentrant checkpoints.");
    case Note::TRAINER_FLAG:
      return absl::StrCat("Rank ", rank, " set ", note.text(), when,
                          ", and its peers did not.\nIt did so at ", PlacePhrase(entry.site()));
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

void ExplainNotes(proto::Finding& finding) {
  for (proto::Side& side : *finding.mutable_sides())
    absl::c_for_each(*side.mutable_notes(), AddText);
  absl::c_for_each(*finding.mutable_notes(), AddText);

  std::map<int, std::vector<const proto::RankNote*>> by_rank;
  for (const proto::Side& side : finding.sides()) {
    for (const proto::RankNote& entry : side.notes()) {
      if (Explains(finding, side, entry.note())) by_rank[entry.rank()].push_back(&entry);
    }
  }
  for (const proto::RankNote& entry : finding.notes()) by_rank[entry.rank()].push_back(&entry);
  const auto when = [&](const Note& note) {
    return note.step() == finding.step() || note.step() < 0
               ? ""
               : absl::StrCat(" at step ", note.step());
  };
  for (auto& [rank, notes] : by_rank) {
    // Later skips follow from the first.
    bool skipped = false;
    std::erase_if(notes, [&](const proto::RankNote* entry) {
      return entry->note().kind() == Note::SKIPPED_BACKWARD && std::exchange(skipped, true);
    });
    const auto others = absl::c_stable_partition(notes, [](const proto::RankNote* entry) {
      return entry->note().kind() == Note::EMPTY_INPUT;
    });
    if (others != notes.begin()) {
      finding.add_explanation(
          EmptyInputs(rank, {notes.begin(), others}, when(notes.front()->note())));
    }
    for (auto note = others; note != notes.end() && note - others < int{kMaxNotesPerRank}; ++note) {
      finding.add_explanation(Sentence(**note, when((*note)->note())));
    }
  }
}

Evidence Noted(Note::Kind kind) {
  return [kind](const proto::Finding& finding) {
    const auto of_kind = [&](const proto::RankNote& entry) { return entry.note().kind() == kind; };
    return absl::c_any_of(finding.notes(), of_kind) ||
           absl::c_any_of(finding.sides(), [&](const proto::Side& side) {
             return absl::c_any_of(side.notes(), [&](const proto::RankNote& entry) {
               return of_kind(entry) && Explains(finding, side, entry.note());
             });
           });
  };
}

}  // namespace rankwatch
