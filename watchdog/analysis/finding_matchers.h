#ifndef WATCHDOG_ANALYSIS_FINDING_MATCHERS_H_
#define WATCHDOG_ANALYSIS_FINDING_MATCHERS_H_

#include "gmock/gmock.h"
#include "proto/report.pb.h"

namespace rankwatch {

inline auto IsError(proto::Finding::Kind kind) {
  return testing::AllOf(testing::Property(&proto::Finding::kind, kind),
                        testing::Property(&proto::Finding::severity, proto::Finding::ERROR));
}

inline auto IsWarning() {
  return testing::Property(&proto::Finding::severity, proto::Finding::WARNING);
}

template <typename... Ranks>
auto Blames(Ranks... ranks) {
  return testing::ResultOf([](const proto::Finding& finding) { return finding.culprits(); },
                           testing::ElementsAre(ranks...));
}

template <typename... Keys>
auto MissesKeys(Keys... keys) {
  return testing::ResultOf([](const proto::Finding& finding) { return finding.missing_keys(); },
                           testing::ElementsAre(keys...));
}

// Matches a list of one finding, which meets every condition.
template <typename... Conditions>
auto OneFinding(const Conditions&... conditions) {
  return testing::ElementsAre(testing::AllOf(testing::_, conditions...));
}

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDING_MATCHERS_H_
