#include "watchdog/coordinator/verdicts.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// An error with no family would stop every rank of the agent.
TEST(Supersede, KeepsAnErrorsFamilyWithItsReport) {
  proto::Verdict earlier, later;
  earlier.mutable_report()->add_findings()->set_id(7);
  (*earlier.mutable_families())[7].add_processes(42);
  earlier.set_revision(3);
  (*earlier.mutable_verified())[1] = 10;
  (*later.mutable_verified())[1] = 11;
  Supersede(earlier, later);
  EXPECT_EQ(later.report().findings(0).id(), 7U);
  EXPECT_THAT(later.families().at(7).processes(), testing::ElementsAre(42));
  EXPECT_EQ(later.revision(), 3U);
  EXPECT_EQ(later.verified().at(1), 11U);
}

}  // namespace
}  // namespace rankwatch
