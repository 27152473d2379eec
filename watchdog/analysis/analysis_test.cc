#include "watchdog/analysis/analysis.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"
#include "watchdog/analysis/finding_matchers.h"

namespace rankwatch {
namespace {

using proto::Finding;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<Finding> WhenRank2Calls(const proto::Signature& odd, const proto::Signature& usual) {
  FakeJob job(3);
  job.Only({0, 1}).Call(usual);
  job.Rank(2).Call(odd);
  return job.Findings();
}

proto::Signature AllToAll(const std::vector<uint64_t>& send, const std::vector<uint64_t>& receive) {
  proto::Signature signature = Sig(proto::ALL_TO_ALL, 0);
  signature.mutable_send_counts()->Assign(send.begin(), send.end());
  signature.mutable_receive_counts()->Assign(receive.begin(), receive.end());
  return signature;
}

TEST(Analysis, NamesEachWayThatCallsDiffer) {
  using enum proto::Operation;
  const proto::Signature usual = Sig(REDUCE, 4);
  const std::pair<proto::Signature, Kind> cases[] = {
      {Sig(ALL_REDUCE, 4), Finding::OP_MISMATCH},
      {Sig(REDUCE, 4, proto::I32), Finding::DTYPE_MISMATCH},
      {Sig(REDUCE, 5), Finding::SIZE_MISMATCH},
      {Sig(REDUCE, 4, proto::F32, 0, proto::MAX), Finding::REDUCE_OP_MISMATCH},
      {Sig(REDUCE, 4, proto::F32, 1), Finding::ROOT_MISMATCH}};
  for (const auto& [odd, kind] : cases) {
    EXPECT_THAT(WhenRank2Calls(odd, usual), OneFinding(IsError(kind), Blames(2)));
  }
}

TEST(Analysis, EveryPairOfCollectivesSwappedOrSkipped) {
  const proto::Operation kCollectives[] = {
      proto::ALL_REDUCE, proto::REDUCE,     proto::REDUCE_SCATTER, proto::BROADCAST,
      proto::ALL_GATHER, proto::ALL_TO_ALL, proto::GATHER,         proto::SCATTER};
  const auto when_rank_1_calls = [](const auto& usual, const std::vector<proto::Operation>& odd) {
    FakeJob job(3);
    for (const proto::Operation operation : usual) job.Only({0, 2}).Call(Sig(operation));
    for (const proto::Operation operation : odd) job.Rank(1).Call(Sig(operation));
    return job.Findings();
  };
  const auto blames_it = OneFinding(IsError(Finding::OP_MISMATCH), Blames(1));
  for (const proto::Operation first : kCollectives) {
    for (const proto::Operation second : kCollectives) {
      if (first == second) continue;
      const std::vector usual = {first, second};
      EXPECT_THAT(when_rank_1_calls(usual, usual), IsEmpty());
      EXPECT_THAT(when_rank_1_calls(usual, {second, first}), blames_it);
      EXPECT_THAT(when_rank_1_calls(usual, {second}), blames_it);
    }
  }
}

TEST(Analysis, SameBytesInABroadcastAreNoError) {
  EXPECT_THAT(WhenRank2Calls(Sig(proto::BROADCAST, 16, proto::U8), Sig(proto::BROADCAST, 4)),
              IsEmpty());
}

TEST(Analysis, ProofNeedsTwoRanksAndCulpritsWaitForTheRest) {
  FakeJob job(3);
  job.Rank(0).AllReduce(7);
  job.Rank(1).AllReduce(8);
  ASSERT_THAT(job.Findings(), OneFinding(Blames(0, 1)));
  EXPECT_FALSE(job.Findings()[0].settled());
  job.Rank(2).AllReduce(8);
  ASSERT_THAT(job.Findings(), OneFinding(Blames(0)));
  EXPECT_TRUE(job.Findings()[0].settled());
}

TEST(Analysis, SettlesWithoutARankThatNeverComes) {
  FakeJob job(3);
  job.Rank(0).AllReduce(7);
  job.Rank(1).AllReduce(8);
  job.Wait(kSettleTime);
  EXPECT_TRUE(job.Findings().at(0).settled());
  EXPECT_THAT(job.Findings().at(0).absent(), ElementsAre(2));
}

TEST(Analysis, SlowRankShowsAnEarlierDivergence) {
  FakeJob job(3);
  job.Rank(0).AllReduce(1).AllReduce(2);
  job.Rank(1).AllReduce(1).AllReduce(3);
  job.Rank(2).Call(Sig(proto::BROADCAST));
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::OP_MISMATCH), Blames(2)));
}

TEST(Analysis, CulpritsOfASubgroupAreGlobalRanks) {
  FakeJob job(6);
  job.Only({5, 3, 1}).Join(7);
  job.Only({3, 1}).On(7).AllReduce(1);
  job.Rank(5).On(7).AllReduce(2);
  ASSERT_THAT(job.Findings(), OneFinding(Blames(5)));
  EXPECT_THAT(job.Findings()[0].members(), ElementsAre(1, 3, 5));
}

TEST(Analysis, PairsSendsApartFromCollectives) {
  FakeJob job(2);
  job.Rank(0).Call(Sig(proto::SEND, 4, proto::F32, 1)).AllReduce();
  job.Rank(1).AllReduce().Call(Sig(proto::RECV, 4, proto::F32, 0));
  EXPECT_EQ(job.Report().operations_checked(), 2);
  job.Rank(0).Call(Sig(proto::SEND, 4, proto::F32, 1));
  job.Rank(1).Call(Sig(proto::RECV, 3, proto::F32, 0));
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH), Blames(1)));
}

TEST(Analysis, ReceiveFromAnySourceEndsPairing) {
  FakeJob job(2);
  job.Rank(0).Call(Sig(proto::SEND, 1, proto::F32, 1)).Call(Sig(proto::SEND, 2, proto::F32, 1));
  job.Rank(1).Call(Sig(proto::RECV, 1, proto::F32, -1)).Call(Sig(proto::RECV, 2, proto::F32, 0));
  EXPECT_THAT(job.Findings(), IsEmpty());
  EXPECT_THAT(job.Report().unchecked(), ElementsAre(HasSubstr("any source: 2")));
}

TEST(Analysis, ComparesRaggedBlocksPairwise) {
  FakeJob job(3);
  job.Rank(0).Call(AllToAll({1, 2, 3}, {1, 4, 7})).Call(AllToAll({1, 1, 1}, {1, 1, 1}));
  job.Rank(1).Call(AllToAll({4, 5, 6}, {2, 5, 8})).Call(AllToAll({2, 1, 2}, {1, 1, 1}));
  job.Rank(2).Call(AllToAll({7, 8, 9}, {3, 6, 9})).Call(AllToAll({1, 1, 1}, {1, 1, 1}));
  EXPECT_EQ(job.Verified(), 1);
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH), Blames(1)));
}

TEST(Analysis, EmptyCollectiveThatPeersSkipIsNoError) {
  FakeJob job(2);
  job.Rank(0).AllReduce(0).AllReduce(5);
  job.Rank(1).AllReduce(5);
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(Analysis, EmptyCollectiveAgainstAFullOneIsASizeMismatch) {
  FakeJob job(3);
  job.Only({0, 1}).Call(Sig(proto::ALL_GATHER, 8));
  job.Rank(2).Call(Sig(proto::ALL_GATHER, 0)).AllReduce();
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH), Blames(2)));
}

TEST(Analysis, LostRecordsAreUncheckedAndNoMismatch) {
  FakeJob job(2);
  job.Rank(0).AllReduce(1).AllReduce(2).AllReduce(3);
  job.Rank(1).LoseRecords(2).AllReduce(3);
  EXPECT_THAT(job.Findings(), IsEmpty());
  EXPECT_EQ(job.Verified(), 3);
  EXPECT_THAT(job.Report().unchecked(), ElementsAre(HasSubstr("not seen on every rank: 2")));
}

TEST(Analysis, RecoversFromAGapLongerThanTheWindow) {
  FakeJob job(2);
  job.All().LoseRecords(1'000'000'000).AllReduce();
  EXPECT_EQ(job.Verified(), 1'000'000'001);
  EXPECT_EQ(job.Report().operations_checked(), 1);
}

TEST(Analysis, StopsWaitingForARankThatIsOutOfSightOrGone) {
  FakeJob job(2);
  job.Join(0, 7, /*rank=*/0, /*size=*/2);
  job.Rank(0).On(7).AllReduce().On(FakeJob::kWorld).AllReduce();
  EXPECT_EQ(job.Verified(7), 0);
  job.Wait(Communicator::kJoinTime);
  EXPECT_EQ(job.Verified(7), 1);
  EXPECT_EQ(job.Verified(), 0);
  job.Rank(1).Exit();
  EXPECT_EQ(job.Verified(), 1);
}

TEST(Analysis, RankThatJoinsLateIsStillCompared) {
  FakeJob job(2);
  job.Join(0, 7, /*rank=*/0, /*size=*/2);
  job.Rank(0).On(7).AllReduce(1);
  job.Wait(Communicator::kJoinTime);
  job.Join(1, 7, /*rank=*/1, /*size=*/2);
  job.Rank(1).On(7).AllReduce(2);
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH)));
}

TEST(Analysis, ChecksOnPastAToleratedKind) {
  FakeJob job(2, {.tolerated = {Finding::REDUCE_OP_MISMATCH}});
  for (int step = 0; step < 3; ++step) {
    job.Rank(0).AllReduce();
    job.Rank(1).Call(Sig(proto::ALL_REDUCE, 1, proto::F32, 0, proto::MAX));
  }
  EXPECT_EQ(job.Verified(), 3);
  job.Rank(0).AllReduce(1);
  job.Rank(1).AllReduce(2);
  EXPECT_THAT(job.Findings(),
              ElementsAre(IsError(Finding::REDUCE_OP_MISMATCH), IsError(Finding::SIZE_MISMATCH)));
}

TEST(Analysis, ShowsOnlyNotesThatSetARankApart) {
  FakeJob job(2);
  job.Rank(1).Note("last step").Step();
  job.Rank(0).Step();
  job.All().Note("epoch 3");
  job.Rank(0).AllReduce(1);
  job.Rank(1).Note("0 boxes").AllReduce(2);
  const proto::Side side = job.Findings().at(0).sides(1);
  ASSERT_EQ(side.notes_size(), 1);
  EXPECT_EQ(side.notes(0).note().text(), "0 boxes");
}

TEST(GroupMismatch, RanksDisagreeOnTheSize) {
  FakeJob job(3);
  for (int rank = 0; rank < 3; ++rank) job.Join(rank, 7, rank, rank == 1 ? 2 : 3);
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::GROUP_MISMATCH), Blames(1)));
}

TEST(GroupMismatch, TwoClaimOneRank) {
  FakeJob job(3);
  for (int process = 0; process < 3; ++process) job.Join(process, 7, std::min(process, 1), 3);
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::GROUP_MISMATCH), Blames(1, 2)));
}

TEST(GroupMismatch, RankCountsOnOneThatListsOtherMembers) {
  FakeJob job(3);
  job.Only({0, 1}).NewGroup({0, 1});
  job.Rank(2).NewGroup({0, 2}, /*connecting=*/false);
  EXPECT_THAT(job.Findings(), IsEmpty());
  job.Rank(2).NewGroup({0, 2});
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::GROUP_MISMATCH), Blames(2)));
}

TEST(GroupMismatch, RanksMayEachListTheirOwnGroup) {
  FakeJob job(2);
  job.Rank(0).NewGroup({0});
  job.Rank(1).NewGroup({1});
  EXPECT_THAT(job.Findings(), IsEmpty());
}

// Plants at most one fault in a random program, and interleaves the ranks' calls at random.
TEST(AnalysisProperty, VerdictIsThePlantedFaultInAnyOrderOfArrival) {
  constexpr proto::Operation kOperations[] = {proto::ALL_REDUCE, proto::BROADCAST, proto::REDUCE,
                                              proto::ALL_GATHER, proto::REDUCE_SCATTER};
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const int ranks = 3 + random() % 6, length = 1 + random() % 30;
    std::vector<proto::Signature> program(length);
    for (auto& call : program) call = Sig(kOperations[random() % 5], 1 + random() % 4);
    const bool faulty = seed % 2 == 1;
    const int culprit = random() % ranks, fault_at = random() % length;

    std::vector<int> turns(ranks * length), next(ranks);
    for (int i = 0; i < ranks * length; ++i) turns[i] = i % ranks;
    std::ranges::shuffle(turns, random);
    FakeJob job(ranks);
    for (const int rank : turns) {
      proto::Signature call = program[next[rank]];
      if (faulty && rank == culprit && next[rank] >= fault_at) call.set_count(call.count() + 1);
      job.Rank(rank).Call(call);
      ++next[rank];
    }
    ASSERT_EQ(job.Verified(), faulty ? fault_at : length) << "seed " << seed;
    if (faulty) {
      ASSERT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH), Blames(culprit)));
    } else {
      ASSERT_THAT(job.Findings(), IsEmpty()) << "seed " << seed;
    }
  }
}

// Small random numbers in every field make events that refer to each other in senseless ways.
void Scramble(google::protobuf::Message& message, std::mt19937& random) {
  using Field = google::protobuf::FieldDescriptor;
  const auto* reflection = message.GetReflection();
  const auto* descriptor = message.GetDescriptor();
  for (int i = 0; i < descriptor->field_count(); ++i) {
    const Field* field = descriptor->field(i);
    const int value = static_cast<int>(random() % 5);
    if (field->is_repeated() && field->message_type()) {
      Scramble(*reflection->AddMessage(&message, field), random);
    }
    if (field->is_repeated() || field->real_containing_oneof() != nullptr) continue;
    if (field->cpp_type() == Field::CPPTYPE_INT32) reflection->SetInt32(&message, field, value - 1);
    if (field->cpp_type() == Field::CPPTYPE_UINT64) reflection->SetUInt64(&message, field, value);
    if (field->cpp_type() == Field::CPPTYPE_ENUM)
      reflection->SetEnumValue(&message, field, random() % 15);
    if (field->cpp_type() == Field::CPPTYPE_BOOL) reflection->SetBool(&message, field, value == 0);
    if (field->message_type()) Scramble(*reflection->MutableMessage(&message, field), random);
  }
}

TEST(AnalysisProperty, SenselessEventsGiveAWellFormedReport) {
  const auto* what = proto::Event::descriptor()->oneof_decl(0);
  int findings = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    proto::Batch batch;
    for (int rank = 0; rank < 3; ++rank) {
      proto::Event& event = *batch.add_events();
      event.set_process(rank);
      event.mutable_join()->set_communicator(1);
      event.mutable_join()->set_rank(rank);
      event.mutable_join()->set_size(3);
    }
    Analysis analysis({.stall_after = absl::Seconds(1), .timeout = absl::Seconds(3)});
    for (int i = 0; i < 600; ++i) {
      if (i % 10 == 0) analysis.Add(std::exchange(batch, {}), absl::FromUnixSeconds(i / 10));
      proto::Event& event = *batch.add_events();
      Scramble(event, random);
      const auto* field = what->field(random() % what->field_count());
      // Calls soon disagree, and a mismatch leaves nothing for the other detectors.
      const bool call = seed % 2 == 0 && i % 8 != 0;
      Scramble(call ? *event.mutable_call() : *event.GetReflection()->MutableMessage(&event, field),
               random);
    }
    const proto::Report report = analysis.Report();
    for (const Finding& finding : report.findings()) {
      EXPECT_TRUE(finding.sides().empty() || !finding.culprits().empty()) << "seed " << seed;
      EXPECT_NE(finding.kind(), Finding::UNKNOWN_KIND);
      ++findings;
    }
  }
  EXPECT_GT(findings, 100);
}

}  // namespace
}  // namespace rankwatch
