#ifndef WATCHDOG_REPORT_WORDING_WORDING_H_
#define WATCHDOG_REPORT_WORDING_WORDING_H_

#include <vector>

#include "proto/report.pb.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {

// Sets each finding's summary, explanation, cause and advice from its facts, replacing any that it
// has. Call it when the report is about to be shown or stored.
void Explain(proto::Report& report);

enum class Source { kAny, kDumps, kLogs, kStacks };

// How some kinds of finding are put into words.
struct Wording {
  // Sets the summary, and may add to the explanation.
  using Describe = void (*)(proto::Finding&);

  std::vector<proto::Finding::Kind> kinds;
  Evidence has_facts;  // What `describe` and the rules take for granted, if anything.
  Describe describe;
  Rules rules;
  // Other sources know less than a watched job does. A wording for one comes before a general one.
  Source source = Source::kAny;
};

const std::vector<Wording>& Wordings();

// A constant of this type, in the kind's own file, adds to those.
struct WordingRegistration {
  explicit WordingRegistration(Wording wording);
};

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_WORDING_H_
