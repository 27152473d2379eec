// What the text and the page both say of waits, stacks and places.

#ifndef WATCHDOG_REPORT_LAYOUT_EVIDENCE_PHRASES_H_
#define WATCHDOG_REPORT_LAYOUT_EVIDENCE_PHRASES_H_

#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// "ranks 0, 2 wait for rank 1 in #7 barrier".
std::string WaitPhrase(const proto::ShownWait& wait);

// "a worker of rank 1 (process 4242), sleeping:".
std::string StackHeading(const proto::ShownStack& stack);

std::string NativePhrase(const proto::Site& frame);

// "waiting at step 7, with no call for 12 s".
std::string StatePhrase(const proto::Place& place, bool from_dumps);

// "rank 0 saved the weights of step 4 in /saved/rank-0.pt". Ranks that did alike share one.
std::vector<std::string> RescuePhrases(const proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_EVIDENCE_PHRASES_H_
