#ifndef WATCHDOG_WIRE_NOTES_H_
#define WATCHDOG_WIRE_NOTES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/events.pb.h"

namespace rankwatch {

// A finding shows the notes of no more ranks than this.
inline constexpr int kRanksWithNotesShown = 3;

// Whether two notes say the same, at whatever step.
inline bool SayTheSame(const proto::Note& a, const proto::Note& b) {
  return a.kind() == b.kind() && absl::c_equal(a.names(), b.names()) &&
         (!a.names().empty() || a.text() == b.text()) && a.more_names() == b.more_names() &&
         absl::c_equal(a.shape(), b.shape()) && absl::c_equal(a.values(), b.values());
}

// In older traces, and from older agents, an empty input is only a text: "NAME has shape [0, 4]".
inline proto::Note UpToDate(proto::Note note) {
  if (note.kind() != proto::Note::EMPTY_INPUT || !note.names().empty()) return note;
  const std::pair<std::string, std::string> parts = absl::StrSplit(note.text(), " has shape [");
  note.add_names(parts.first);
  for (const std::string_view text : absl::StrSplit(parts.second, absl::ByAnyChar(",]"))) {
    if (uint64_t size = 0; absl::SimpleAtoi(text, &size)) note.add_shape(size);
  }
  return note;
}

// Whether a rank that alone notes this at a step goes another way than its peers from there.
inline bool ChangesCourse(const proto::Note& note) {
  return note.kind() == proto::Note::SKIPPED_BACKWARD || note.kind() == proto::Note::TRAINER_FLAG;
}

inline bool IsOfRepair(const proto::Note& note) {
  return note.kind() == proto::Note::ZEROS_FOR_KEYS ||
         note.kind() == proto::Note::ZEROS_FOR_GRADIENTS;
}

inline bool IsOfRescue(const proto::Note& note) {
  return note.kind() == proto::Note::RESCUED || note.kind() == proto::Note::NOT_RESCUED ||
         note.kind() == proto::Note::KILLED_UNRESCUED;
}

inline bool IsOfMissingWait(const proto::Note& note) {
  return note.kind() == proto::Note::USED_BEFORE_WAIT ||
         note.kind() == proto::Note::UPDATED_BEFORE_WAIT;
}

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_NOTES_H_
