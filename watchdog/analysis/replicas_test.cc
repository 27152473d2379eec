// Replicas that drift, inputs that ranks share, and tensors that lie differently in memory.

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"
#include "watchdog/analysis/finding_matchers.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ReplicaPart;
using testing::ElementsAre;
using testing::IsEmpty;

class Replicas : public testing::Test {
 protected:
  ReplicaPart Weights(uint64_t head) {
    return job_.Part(ReplicaPart::WEIGHTS, {1, head}, {"body", "head"});
  }
  ReplicaPart Input(uint64_t digest, bool changed = true) {
    return job_.Part(ReplicaPart::INPUT, {digest, changed}, {"images"});
  }

  // One step, in which rank 1 has `odd` and the others have `usual`.
  void Step(const std::vector<ReplicaPart>& usual, const std::vector<ReplicaPart>& odd) {
    job_.All().AllReduce();
    job_.Only({0, 2}).Update(usual);
    job_.Rank(1).Update(odd);
  }
  void Steps(int count, const std::vector<ReplicaPart>& parts) {
    for (int i = 0; i < count; ++i) Step(parts, parts);
  }

  FakeJob job_{3};
};

TEST_F(Replicas, DriftNamesTheMinorityTheParameterAndBothSteps) {
  Steps(3, {Weights(5)});
  EXPECT_TRUE(job_.Report().replicas_agree());
  Step({Weights(6)}, {Weights(7)});
  ASSERT_THAT(job_.Findings(), OneFinding(IsWarning(), Blames(1)));
  const Finding finding = job_.Findings()[0];
  EXPECT_EQ(finding.step(), 3);
  EXPECT_EQ(finding.drift().agreed_step(), 2);
  EXPECT_THAT(finding.drift().parameters(), ElementsAre("head"));
  EXPECT_FALSE(job_.Report().replicas_agree());
}

TEST_F(Replicas, RankWithNoDigestOfAPieceDoesNotDiffer) {
  Step({Weights(5)}, {Weights(0)});
  EXPECT_THAT(job_.Findings(), IsEmpty());
}

TEST_F(Replicas, DriftThatEndsIsResolved) {
  Step({Weights(5)}, {Weights(6)});
  Steps(1, {Weights(7)});
  EXPECT_TRUE(job_.Findings().at(0).resolved());
}

TEST_F(Replicas, LoadThatDidNoHarmIsNotTheCauseOfALaterDrift) {
  Step({Weights(5)}, {Weights(5), job_.Part(ReplicaPart::LOADED)});
  Steps(2, {Weights(6)});
  Step({Weights(7)}, {Weights(8)});
  EXPECT_EQ(job_.Findings().at(0).drift().evidence(), ReplicaPart::UNKNOWN_PART);
}

TEST_F(Replicas, UpdatesUnderNoSyncAreAFaultOnlyIfNoAverageFollows) {
  const ReplicaPart unsynced = job_.Part(ReplicaPart::UNSYNCED);
  Steps(1, {Weights(5), unsynced});
  for (int i = 0; i < 1000; ++i) Step({Weights(6), unsynced}, {Weights(7), unsynced});
  EXPECT_THAT(job_.Findings(), IsEmpty());
  Step({Weights(6), unsynced}, {Weights(7), unsynced});
  EXPECT_EQ(job_.Findings().at(0).drift().evidence(), ReplicaPart::UNSYNCED);
}

TEST_F(Replicas, LocalSgdMayEndBetweenTwoAverages) {
  const ReplicaPart unsynced = job_.Part(ReplicaPart::UNSYNCED);
  for (int period = 0; period < 2; ++period) {
    Steps(1, {Weights(5), unsynced});
    Step({Weights(6), unsynced}, {Weights(7), unsynced});
  }
  job_.All().Exit();
  job_.Run(absl::Seconds(1));
  EXPECT_THAT(job_.Findings(), IsEmpty());
}

TEST_F(Replicas, InputThatChangesAlikeIsSameDataFromItsFirstStep) {
  Step({Input(1)}, {Input(2)});
  for (uint64_t digest = 10; digest < 17; ++digest) Steps(1, {Input(digest)});
  EXPECT_THAT(job_.Findings(), IsEmpty());
  Steps(1, {Input(17)});
  ASSERT_THAT(job_.Findings(), OneFinding(IsWarning(), Blames(0, 1, 2)));
  EXPECT_EQ(job_.Findings()[0].step(), 1);
  EXPECT_TRUE(job_.Findings()[0].same_data().differed_before());
}

TEST_F(Replicas, DataSetOfFourBatchesIsSameDataToo) {
  for (uint64_t step = 0; step < 8; ++step) Steps(1, {Input(step % 4)});
  EXPECT_THAT(job_.Findings(), OneFinding(IsWarning(), Blames(0, 1, 2)));
}

TEST_F(Replicas, InputThatIsConstantOrHasFewValuesBesideOwnDataIsNotSameData) {
  for (uint64_t shape = 0; shape < 50; ++shape) Steps(1, {Input(shape, /*changed=*/false)});
  for (uint64_t step = 0; step < 50; ++step) {
    const ReplicaPart task = job_.Part(ReplicaPart::INPUT, {step % 4, 1}, {"task"});
    Step({task, Input(step)}, {task, Input(step + 100)});
  }
  EXPECT_THAT(job_.Findings(), IsEmpty());
}

proto::Signature Matrix(uint32_t rows, uint32_t columns, const std::vector<uint32_t>& order) {
  proto::Signature signature = Sig(proto::ALL_REDUCE, uint64_t{rows} * columns);
  signature.add_shape(rows);
  signature.add_shape(columns);
  signature.mutable_dim_order()->Assign(order.begin(), order.end());
  return signature;
}

TEST_F(Replicas, TransposedMatrixIsAnError) {
  job_.Only({0, 2}).Call(Matrix(2, 3, {0, 1}));
  job_.Rank(1).Call(Matrix(2, 3, {1, 0}));
  EXPECT_THAT(job_.Findings(), OneFinding(IsError(Finding::LAYOUT_MISMATCH), Blames(1)));
}

TEST_F(Replicas, TransposedSquareMatrixMayBeSymmetricAndTheJobGoesOn) {
  job_.Only({0, 2}).Call(Matrix(3, 3, {0, 1}));
  job_.Rank(1).Call(Matrix(3, 3, {1, 0}));
  EXPECT_THAT(job_.Findings(), OneFinding(IsWarning(), Blames(1)));
  EXPECT_EQ(job_.Verified(), 1);
}

TEST_F(Replicas, LayoutsOfOtherShapesOrUnknownOnesAreNotCompared) {
  job_.Rank(0).Call(Matrix(2, 3, {0, 1}));
  job_.Rank(1).Call(Matrix(3, 2, {1, 0}));
  job_.Rank(2).Call(Matrix(2, 3, {}));
  EXPECT_THAT(job_.Findings(), IsEmpty());
}

}  // namespace
}  // namespace rankwatch
