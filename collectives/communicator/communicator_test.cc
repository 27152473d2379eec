#include "rankwatch/communicator.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;
using testing::Pair;

// Each data call uploads once.
class CountingStaging final : public Staging {
 public:
  explicit CountingStaging(int& calls) : calls_(calls) {}
  absl::StatusOr<void*> Upload(std::span<std::byte> bytes, cudaStream_t) override {
    ++calls_;
    copy_.assign(bytes.begin(), bytes.end());
    return static_cast<void*>(copy_.data());
  }
  absl::Status Download(std::span<std::byte> bytes, cudaStream_t) override {
    std::ranges::copy(copy_, bytes.begin());
    return absl::OkStatus();
  }

 private:
  int& calls_;
  std::vector<std::byte> copy_;
};

void RunRanks(int size, const std::function<void(Communicator&, const int& calls)>& body) {
  std::vector<ncclComm_t> comms(size);
  ASSERT_EQ(ncclCommInitAll(comms.data(), size, nullptr), ncclSuccess);
  std::vector<std::jthread> ranks;
  ranks.reserve(size);
  for (ncclComm_t comm : comms) {
    ranks.emplace_back([&, comm] {
      int calls = 0;
      Communicator communicator(comm, nullptr, std::make_unique<CountingStaging>(calls));
      body(communicator, calls);
      ncclCommDestroy(comm);
    });
  }
}

KeyedValues Losses(int rank) {
  if (rank == 1) return {{"cls", 3}};
  return {{"cls", 1}, {"box", 4}};
}

TEST(AllReduceKeyed, HandlesAMissingKeyByPolicy) {
  RunRanks(2, [](Communicator& communicator, const int&) {
    const KeyedValues losses = Losses(communicator.rank());
    EXPECT_THAT(*communicator.AllReduceKeyed(losses), ElementsAre(Pair("box", 4), Pair("cls", 2)));
    EXPECT_THAT(*communicator.AllReduceKeyed(losses, {OnMissing::kZero}),
                ElementsAre(Pair("box", 2), Pair("cls", 2)));
    EXPECT_EQ(communicator.AllReduceKeyed(losses, {OnMissing::kError}).status().message(),
              "box is missing on 1 of 2 ranks");
    EXPECT_THAT(*communicator.AllReduceKeyed({{"cls", 5}}, {OnMissing::kError}),
                ElementsAre(Pair("cls", 5)));
  });
}

TEST(AllReduceKeyed, TakesOneCallWhileTheKeysAreKnown) {
  RunRanks(2, [](Communicator& communicator, const int& calls) {
    ASSERT_TRUE(communicator.AllReduceKeyed(Losses(communicator.rank())).ok());
    EXPECT_EQ(calls, 4);
    ASSERT_TRUE(communicator.AllReduceKeyed(Losses(1 - communicator.rank())).ok());
    EXPECT_EQ(calls, 5);
  });
}

TEST(AllReduceKeyed, WeightsGiveTheTrueMeanOfUnevenBatches) {
  RunRanks(3, [](Communicator& communicator, const int&) {
    const Weighted batches[] = {{1, 3}, {5, 1}, {NAN, 0}};
    EXPECT_THAT(*communicator.AllReduceKeyed({{"loss", batches[communicator.rank()]}}),
                ElementsAre(Pair("loss", 2)));
  });
}

TEST(AllReduceKeyed, BadWeightOnOneRankFailsEveryRank) {
  RunRanks(2, [](Communicator& communicator, const int&) {
    const double weight = communicator.rank() == 0 ? 1 : -1;
    EXPECT_TRUE(
        absl::IsInvalidArgument(communicator.AllReduceKeyed({{"a", {1, weight}}}).status()));
  });
}

TEST(AllReduceKeyed, AgreesWithAPlainComputationOnRandomKeys) {
  static constexpr int kRanks = 3;
  const std::string names[] = {"", "a", "line\nbreak", std::string("nul\0", 4), "損失", "z\\n"};
  RunRanks(kRanks, [&](Communicator& communicator, const int&) {
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
      const OnMissing policy = round % 2 == 0 ? OnMissing::kPresent : OnMissing::kZero;
      KeyedValues values[kRanks];
      KeyedMeans expected;
      for (const std::string& name : names) {
        double sum = 0, weights = 0;
        bool anywhere = false;
        for (KeyedValues& of_rank : values) {
          const Weighted entry(random() % 100, 1 + random() % 4);
          const bool present = random() % 3 == 0;
          if (present) of_rank[name] = entry;
          sum += present ? entry.value * entry.weight : 0;
          weights += present ? entry.weight : policy == OnMissing::kZero ? 2 : 0;
          anywhere |= present;
        }
        if (anywhere) expected[name] = sum / weights;
      }
      EXPECT_EQ(*communicator.AllReduceKeyed(values[communicator.rank()], {policy, 2}), expected);
    }
  });
}

TEST(OneOrder, IsFoundJustWhenSomePermutationFitsEveryList) {
  std::mt19937 random(1);
  int found = 0;
  constexpr int kTrials = 500;
  for (int trial = 0; trial < kTrials; ++trial) {
    internal::Keys keys = {"a", "b", "c", "d"};
    std::vector<internal::Keys> lists;
    for (int rank = 0; rank < 3; ++rank) {
      std::ranges::shuffle(keys, random);
      lists.emplace_back(keys.begin(), keys.begin() + 1 + static_cast<int>(random() % 3));
    }
    const auto fits = [&](const internal::Keys& order) {
      const auto place = [&](const std::string& key) { return std::ranges::find(order, key); };
      return std::ranges::all_of(lists, [&](const internal::Keys& list) {
        return std::ranges::is_sorted(list, {}, place) && place(list.back()) != order.end();
      });
    };
    bool exists = false;
    std::ranges::sort(keys);
    do exists |= fits(keys);
    while (std::ranges::next_permutation(keys).found);
    const internal::Keys order = internal::OneOrder(lists);
    EXPECT_TRUE(exists ? fits(order) : order.empty());
    found += exists;
  }
  EXPECT_THAT(found, testing::AllOf(testing::Gt(0), testing::Lt(kTrials)));
}

}  // namespace
}  // namespace rankwatch
