// What was different about a rank's step, from the notes that set it apart.

#ifndef WATCHDOG_REPORT_CAUSES_H_
#define WATCHDOG_REPORT_CAUSES_H_

#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// Sentences about the sides that are culprits or lack keys.
std::vector<std::string> CauseSentences(const proto::Finding& finding);

// Whether one of those sides made such a note.
bool HasCause(const proto::Finding& finding, proto::Note::Kind kind);

// The test of the rank that a culprit's call is under, if any.
std::string RankTest(const proto::Finding& finding);

// Whether any side's call is in Python, or came through a file whose path contains `package`.
bool InPython(const proto::Finding& finding);
bool CameThrough(const proto::Finding& finding, std::string_view package);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_CAUSES_H_
