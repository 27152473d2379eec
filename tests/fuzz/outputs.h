#ifndef TESTS_FUZZ_OUTPUTS_H_
#define TESTS_FUZZ_OUTPUTS_H_

#include "proto/report.pb.h"
#include "watchdog/postmortem/timeline.h"

namespace rankwatch::fuzz {

// Renders the report in every form, and checks that none lets a control character or markup
// through.
void CheckOutputs(const proto::Report& report, const Timeline& timeline);

}  // namespace rankwatch::fuzz

#endif  // TESTS_FUZZ_OUTPUTS_H_
