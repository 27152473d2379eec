// Advice is a table of named rules, each with its evidence, its words and its code.

#ifndef WATCHDOG_REPORT_WORDING_RULES_H_
#define WATCHDOG_REPORT_WORDING_RULES_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// A piece of advice. Prose has the line breaks of the text report.
struct Paragraph {
  Paragraph(const char* prose) : text(prose) {}  // NOLINT(google-explicit-constructor)
  Paragraph(std::string text, bool code) : text(std::move(text)), code(code) {}

  std::string text;
  bool code = false;
};
using Advice = std::vector<Paragraph>;

inline Paragraph Code(std::string text) { return {std::move(text), true}; }

// Something that a finding may show.
using Evidence = std::function<bool(const proto::Finding&)>;

// What a cause says of a retry, beyond what the kind of finding does.
enum class Retry { kAsFound, kMayHelp, kFails, kUnknown };

struct Rule {
  std::string_view cause;          // As report.json has it.
  std::vector<Evidence> evidence;  // All of it must hold.
  Advice advice;
  Retry retry = Retry::kAsFound;
  Advice (*compose)(const proto::Finding&) = nullptr;  // For advice that quotes the finding.
  Evidence repairable;  // Holds if --repair would have mended the error. Empty for never.
};

// The first rule whose evidence holds gives the advice.
using Rules = std::vector<Rule>;

inline Rules operator+(Rules first, const Rules& then) {
  first.insert(first.end(), then.begin(), then.end());
  return first;
}

// The rules, each with one more piece of evidence.
inline Rules When(const Evidence& evidence, Rules rules) {
  for (Rule& rule : rules) rule.evidence.push_back(evidence);
  return rules;
}

inline Evidence Not(Evidence evidence) { return std::not_fn(std::move(evidence)); }
Evidence AnyOf(std::vector<Evidence> alternatives);
Evidence OfKind(proto::Finding::Kind kind);

// Some side's call is this one, is in Python, or came through a file whose path has `package`.
Evidence Calls(proto::Operation operation);
bool InPython(const proto::Finding& finding);
Evidence CameThrough(std::string_view package);

Evidence WaitsIn(proto::Operation operation);

// Rules that several kinds share.
Rules OutOfStepRules();    // For ranks that have come to different calls.
Rules RankTestRules();     // For a call that only some ranks can make.
Rules ContextRules();      // For a call that is made beside the training loop.
Rules TrainerFlagRules();  // For a rank that alone told its trainer to stop or save.
Rules LoopRules();         // For a rank that has left a loop before its peers.
Rules BranchRules();       // For a call that a test has kept from some ranks.
Rules CycleRules();        // For ranks that wait for each other.
Rules ObstacleRules();     // For ranks whose stacks show what they wait for.
Rules OwnCodeRules();      // For ranks that are in code of their own, and in no call.

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_RULES_H_
