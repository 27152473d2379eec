#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"
#include "watchdog/analysis/finding_matchers.h"

namespace rankwatch {
namespace {

using proto::Call;
using proto::Finding;
using testing::IsEmpty;

const auto kKeyError = IsError(Finding::KEY_MISMATCH);

TEST(KeyMismatch, BlamesTheRankThatLeftItsOwnPattern) {
  FakeJob job(2);
  job.All().ReduceEach({"cls", "box", "mask", "total"}).Step();
  job.Rank(0).ReduceEach({"cls", "box", "mask", "total"});
  job.Rank(1).ReduceEach({"cls", "total"});
  ASSERT_THAT(job.Findings(), OneFinding(kKeyError, Blames(1), MissesKeys("box", "mask")));
  EXPECT_EQ(job.Findings()[0].step(), 1);
  EXPECT_EQ(job.Verified(), 5);
}

TEST(KeyMismatch, KeyThatWasPassedOverIsMissingThoughTheNextTurnHasIt) {
  const Keys keys = {"box", "cls"};
  FakeJob job(2);
  job.All().With(proto::Call::INFERRED).ReduceEach(keys);
  job.Rank(1)
      .With(proto::Call::INFERRED)
      .Call(Sig(proto::ALL_REDUCE), {"cls"}, keys)
      .ReduceEach(keys);
  job.Rank(0).With(proto::Call::INFERRED).ReduceEach(keys).ReduceEach(keys);
  // One turn, with no step after it, does not show which key follows the last.
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(0, 1), MissesKeys("box")));
}

TEST(KeyMismatch, TieWithNoHistoryBlamesBoth) {
  FakeJob job(2);
  job.Rank(0).ReduceEach({"cls", "total"});
  job.Rank(1).ReduceEach({"cls", "box", "total"});
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(0, 1), MissesKeys("box")));
}

TEST(KeyMismatch, LastKeysMissingShowAsAnotherCall) {
  FakeJob job(3);
  job.Only({0, 2}).ReduceEach({"cls", "box"});
  job.Rank(1).ReduceEach({"cls"}).Call(Sig(proto::BROADCAST, 500));
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(1), MissesKeys("box")));
}

TEST(KeyMismatch, LastKeysMissingShowAsTheNextStepsFirstKey) {
  FakeJob job(3);
  job.Only({0, 2}).ReduceEach({"cls", "box"});
  job.Rank(1).ReduceEach({"cls"}).Step().ReduceEach({"cls", "box"});
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(1), MissesKeys("box")));
}

TEST(KeyMismatch, ExtraKeyIsFoundPastACallThatHappensToFit) {
  FakeJob job(3);
  const auto log = [](FakeJob::Ranks ranks, const Keys& keys) {
    for (const std::string& key : keys) {
      ranks.Call(Sig(proto::BARRIER), {key}, keys).Call(Sig(proto::ALL_REDUCE), {key}, keys);
    }
  };
  log(job.Rank(1), {"loss", "extra"});
  log(job.Only({0, 2}), {"loss"});
  job.Only({0, 2}).Call(Sig(proto::BARRIER)).Call(Sig(proto::ALL_REDUCE, 1, proto::I64));
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(1), MissesKeys("extra")));
}

TEST(KeyMismatch, HintedKeysThatMerelyDifferAreNoFinding) {
  FakeJob job(2);
  job.Rank(0).With(Call::HINT).ReduceEach({"module.weight"});
  job.Rank(1).With(Call::HINT).ReduceEach({"weight"});
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(KeyMismatch, OtherOrderMissesNothing) {
  FakeJob job(3);
  job.Only({0, 1}).ReduceEach({"a", "b"});
  job.Rank(2).ReduceEach({"b", "a"});
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(2), MissesKeys()));
}

TEST(KeyMismatch, PackedKeysExplainASizeMismatch) {
  FakeJob job(3);
  job.Only({0, 1}).With(Call::INFERRED).ReducePacked({"a", "b", "c"});
  job.Rank(2).With(Call::INFERRED).ReducePacked({"b"});
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(2), MissesKeys("a", "c")));
}

TEST(KeyMismatch, KeysWithNoListAreFoundFromTheStepBefore) {
  FakeJob job(2);
  job.All().ReduceEach({"cls", "box", "mask", "total"}, /*listed=*/false).Step();
  job.Rank(0).ReduceEach({"cls", "total"}, /*listed=*/false);
  job.Rank(1).ReduceEach({"cls", "box"}, /*listed=*/false);
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(0), MissesKeys("box", "mask")));
}

TEST(KeyMismatch, KeyWithNoListThatComesLaterIsNotMissing) {
  FakeJob job(2);
  job.All().ReduceEach({"a", "b"}, /*listed=*/false).Step();
  job.Rank(0).ReduceEach({"a", "b"}, /*listed=*/false);
  job.Rank(1).ReduceEach({"b", "a"}, /*listed=*/false);
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError, Blames(1), MissesKeys()));
}

TEST(KeyMismatch, CallWithNoKeyMatchesAnyKey) {
  FakeJob job(2);
  job.Rank(0).ReduceEach({"cls", "box"});
  job.Rank(1).ReduceEach({"cls"}).AllReduce();
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(KeyMismatch, SameKeyWithAnotherSizeIsASizeMismatch) {
  FakeJob job(2);
  job.Rank(0).Call(Sig(proto::ALL_REDUCE, 2), {"a"}, {"a", "b"});
  job.Rank(1).Call(Sig(proto::ALL_REDUCE, 3), {"a"}, {"a"});
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH)));
}

TEST(KeyMismatch, InferredKeysThatAreOnlyNamedApartWarnOnce) {
  FakeJob job(2);
  for (int step = 0; step < 3; ++step) {
    job.Rank(0).With(Call::INFERRED).ReduceEach({"loss/rank0"});
    job.Rank(1).With(Call::INFERRED).ReduceEach({"loss/rank1"});
  }
  EXPECT_THAT(job.Findings(), OneFinding(IsWarning()));
  EXPECT_EQ(job.Verified(), 3);
}

TEST(KeyMismatch, InferredKeyThatBelongsElsewhereIsProof) {
  FakeJob job(2);
  job.Rank(0).With(Call::INFERRED).ReduceEach({"a", "b"});
  job.Rank(1).With(Call::INFERRED).ReduceEach({"b"});
  EXPECT_THAT(job.Findings(), OneFinding(kKeyError));
}

TEST(KeyMismatch, AdvisoryKeysNeverProve) {
  FakeJob job(2);
  job.Rank(0).With(Call::ADVISORY).ReduceEach({"a", "b"});
  job.Rank(1).With(Call::ADVISORY).ReduceEach({"b", "a"});
  EXPECT_THAT(job.Findings(), OneFinding(IsWarning()));
}

TEST(KeyMismatch, KnowsWhenTheKeysWereLastComplete) {
  FakeJob job(2);
  job.All().ReduceEach({"a"}).Step();
  for (int step = 1; step < 4; ++step) job.All().ReduceEach({"a", "b", "c"}).Step();
  job.Rank(0).ReduceEach({"a", "b", "c"});
  job.Rank(1).ReduceEach({"a", "c"});
  EXPECT_EQ(job.Findings().at(0).steps_with_all_keys().first(), 1);
  EXPECT_EQ(job.Findings().at(0).steps_with_all_keys().last(), 3);
}

}  // namespace
}  // namespace rankwatch
