// What was different about a rank's step, from the notes that set it apart.

#ifndef WATCHDOG_REPORT_WORDING_NOTES_H_
#define WATCHDOG_REPORT_WORDING_NOTES_H_

#include "proto/report.pb.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {

// Gives each note its text, and explains the notes of the sides that are culprits or lack keys.
void ExplainNotes(proto::Finding& finding);

// One of those sides, or a culprit that has ended, made such a note.
Evidence Noted(proto::Note::Kind kind);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_NOTES_H_
