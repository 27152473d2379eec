#ifndef WATCHDOG_WIRE_SITES_H_
#define WATCHDOG_WIRE_SITES_H_

#include <vector>

#include "absl/strings/match.h"
#include "proto/report.pb.h"

namespace rankwatch {

// Whether a frame of Python's is not the user's own.
inline bool InLibrary(const proto::Site& frame) {
  return absl::StrContains(frame.file(), "-packages/") || frame.file().starts_with("<frozen") ||
         absl::StrContains(frame.file(), "/lib/python3");
}

// Whether such a call comes wherever the rank happens to be, and not at a place in its program.
inline bool Interrupts(proto::Path::Context context) {
  return context == proto::Path::SIGNAL_HANDLER || context == proto::Path::COMPILER;
}

// The call sites that a report prints for the finding.
inline std::vector<proto::Site*> SitesOf(proto::Finding& finding) {
  std::vector<proto::Site*> sites;
  for (proto::Side& side : *finding.mutable_sides()) {
    if (!side.calls().empty()) sites.push_back(side.mutable_calls()->rbegin()->mutable_site());
  }
  for (proto::ShownWait& wait : *finding.mutable_waits()) {
    sites.push_back(wait.mutable_call()->mutable_site());
  }
  for (proto::ShownExit& exit : *finding.mutable_exits()) sites.push_back(exit.mutable_site());
  if (finding.has_site()) sites.push_back(finding.mutable_site());
  return sites;
}

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_SITES_H_
