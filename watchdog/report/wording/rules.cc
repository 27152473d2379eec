#include "watchdog/report/wording/rules.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

using proto::Finding;

Evidence AnyCall(std::function<bool(const proto::ShownCall&)> test) {
  return [test = std::move(test)](const Finding& finding) {
    return std::ranges::any_of(finding.sides(), test, LastCall);
  };
}

}  // namespace

Evidence AnyOf(std::vector<Evidence> alternatives) {
  return [alternatives = std::move(alternatives)](const Finding& finding) {
    return absl::c_any_of(alternatives, [&](const Evidence& each) { return each(finding); });
  };
}

Evidence OfKind(Finding::Kind kind) {
  return [kind](const Finding& finding) { return finding.kind() == kind; };
}

Evidence Calls(proto::Operation operation) {
  return AnyCall([=](const auto& call) { return call.signature().operation() == operation; });
}

bool InPython(const Finding& finding) {
  return AnyCall([](const auto& call) { return call.site().file().ends_with(".py"); })(finding);
}

Evidence CameThrough(std::string_view package) {
  return AnyCall([=](const auto& call) {
    return absl::StrContains(call.site().via(), package) ||
           absl::StrContains(call.site().file(), package);
  });
}

Evidence WaitsIn(proto::Operation operation) {
  return [=](const Finding& finding) {
    return absl::c_any_of(finding.waits(), [&](const proto::ShownWait& wait) {
      return wait.call().signature().operation() == operation;
    });
  };
}

}  // namespace rankwatch
