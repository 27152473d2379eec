#include <nccl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <future>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace {

using testing::Each;
using testing::ElementsAre;

void RunRanks(int size, const std::function<void(int rank, ncclComm_t comm)>& body) {
  ncclUniqueId id;
  ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  std::vector<std::jthread> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.emplace_back([&, rank] {
      ncclComm_t comm = nullptr;
      ASSERT_EQ(ncclCommInitRank(&comm, size, id, rank), ncclSuccess);
      body(rank, comm);
      ncclCommDestroy(comm);
    });
  }
}

template <typename T>
void ExpectReductions(ncclDataType_t type) {
  RunRanks(3, [&](int rank, ncclComm_t comm) {
    const std::pair<ncclRedOp_t, float> expected[] = {
        {ncclSum, 6}, {ncclProd, 6}, {ncclMax, 3}, {ncclMin, 1}, {ncclAvg, 2}};
    for (const auto& [op, want] : expected) {
      T value = static_cast<T>(static_cast<float>(rank + 1));
      ASSERT_EQ(ncclAllReduce(&value, &value, 1, type, op, comm, nullptr), ncclSuccess);
      EXPECT_EQ(static_cast<float>(value), want) << "type " << type << ", reduction " << op;
    }
  });
}

TEST(HostTransport, ReducesEveryType) {
  ExpectReductions<int8_t>(ncclInt8);
  ExpectReductions<uint8_t>(ncclUint8);
  ExpectReductions<int32_t>(ncclInt32);
  ExpectReductions<uint32_t>(ncclUint32);
  ExpectReductions<int64_t>(ncclInt64);
  ExpectReductions<uint64_t>(ncclUint64);
  ExpectReductions<__half>(ncclFloat16);
  ExpectReductions<float>(ncclFloat32);
  ExpectReductions<double>(ncclFloat64);
  ExpectReductions<__nv_bfloat16>(ncclBfloat16);
  ExpectReductions<__nv_fp8_e4m3>(ncclFloat8e4m3);
  ExpectReductions<__nv_fp8_e5m2>(ncclFloat8e5m2);
}

TEST(HostTransport, ReducesInPlaceMoreThanThePipesHold) {
  constexpr int kCount = 700'001;
  RunRanks(3, [](int rank, ncclComm_t comm) {
    std::vector<int> all(3 * kCount), expected(kCount);
    std::iota(all.begin(), all.end(), 0);
    int* mine = all.data() + rank * kCount;
    ASSERT_EQ(ncclReduceScatter(all.data(), mine, kCount, ncclInt, ncclSum, comm, nullptr),
              ncclSuccess);
    for (int i = 0; i < kCount; ++i) expected[i] = 3 * (rank * kCount + i);
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), mine));

    ASSERT_EQ(ncclAllGather(mine, all.data(), kCount, ncclInt, comm, nullptr), ncclSuccess);
    ASSERT_EQ(ncclAllReduce(all.data(), all.data(), all.size(), ncclInt, ncclSum, comm, nullptr),
              ncclSuccess);
    for (int i = 0; i < 3 * kCount; ++i) ASSERT_EQ(all[i], 9 * i);
  });
}

TEST(HostTransport, MovesBlocksToAndFromTheRoot) {
  RunRanks(3, [](int rank, ncclComm_t comm) {
    const std::vector<int> send = {10 * rank, 10 * rank + 1, 10 * rank + 2};
    std::vector<int> got(3, -1);
    ncclAlltoAll(send.data(), got.data(), 1, ncclInt, comm, nullptr);
    EXPECT_THAT(got, ElementsAre(rank, 10 + rank, 20 + rank));
    ncclBroadcast(send.data(), got.data(), 3, ncclInt, 2, comm, nullptr);
    EXPECT_THAT(got, ElementsAre(20, 21, 22));
    ncclScatter(rank == 1 ? send.data() : nullptr, got.data(), 1, ncclInt, 1, comm, nullptr);
    EXPECT_EQ(got[0], 10 + rank);

    std::vector<int> gathered(3), summed(3);
    ncclGather(send.data(), gathered.data(), 1, ncclInt, 1, comm, nullptr);
    ncclReduce(send.data(), summed.data(), 3, ncclInt, ncclSum, 1, comm, nullptr);
    EXPECT_EQ(gathered, rank == 1 ? std::vector({0, 10, 20}) : std::vector(3, 0));
    EXPECT_EQ(summed, rank == 1 ? std::vector({30, 33, 36}) : std::vector(3, 0));
  });
}

TEST(HostTransport, PremultipliesByEachRanksOwnFactor) {
  RunRanks(2, [](int rank, ncclComm_t comm) {
    float factor = rank == 0 ? 2 : 10, value = 3;
    ncclRedOp_t op = ncclSum;
    ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, comm);
    ncclAllReduce(&value, &value, 1, ncclFloat, op, comm, nullptr);
    EXPECT_EQ(value, 36);
  });
}

TEST(HostTransport, GroupedSendsAndReceivesFormARing) {
  RunRanks(4, [](int rank, ncclComm_t comm) {
    const std::vector<int> out(500'000, rank);
    std::vector<int> in(out.size());
    ncclGroupStart();
    ncclSend(out.data(), out.size(), ncclInt, (rank + 1) % 4, comm, nullptr);
    ncclRecv(in.data(), in.size(), ncclInt, (rank + 3) % 4, comm, nullptr);
    ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
    EXPECT_THAT(in, Each((rank + 3) % 4));
  });
}

TEST(HostTransport, OneThreadDrivesSeveralRanks) {
  ncclComm_t comms[3];
  ASSERT_EQ(ncclCommInitAll(comms, 3, nullptr), ncclSuccess);
  std::vector<std::vector<int>> values(3, std::vector(400'000, 2));
  ncclGroupStart();
  for (int rank = 0; rank < 3; ++rank) {
    int* data = values[rank].data();
    ncclAllReduce(data, data, values[rank].size(), ncclInt, ncclSum, comms[rank], nullptr);
  }
  ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
  EXPECT_THAT(values, Each(Each(6)));
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
}

TEST(HostTransport, SplitsByColourInOrderOfKey) {
  RunRanks(5, [](int rank, ncclComm_t comm) {
    ncclComm_t child = nullptr;
    ASSERT_EQ(
        ncclCommSplit(comm, rank == 4 ? NCCL_SPLIT_NOCOLOR : rank % 2, -rank, &child, nullptr),
        ncclSuccess);
    ASSERT_EQ(child == nullptr, rank == 4);
    if (rank == 4) return;
    std::vector<int> members(2);
    ncclAllGather(&rank, members.data(), 1, ncclInt, child, nullptr);
    EXPECT_THAT(members, ElementsAre(rank % 2 + 2, rank % 2));
    ncclCommDestroy(child);
  });
}

TEST(HostTransport, ShrinksAroundARank) {
  RunRanks(3, [](int rank, ncclComm_t comm) {
    int excluded = 1;
    if (rank == excluded) return;
    ncclComm_t child = nullptr;
    ASSERT_EQ(ncclCommShrink(comm, &excluded, 1, &child, nullptr, NCCL_SHRINK_ABORT), ncclSuccess);
    std::vector<int> members(2);
    ncclAllGather(&rank, members.data(), 1, ncclInt, child, nullptr);
    EXPECT_THAT(members, ElementsAre(0, 2));
    ncclCommDestroy(child);
  });
}

TEST(HostTransport, CallsThatDisagreeGiveWrongSums) {
  RunRanks(2, [](int rank, ncclComm_t comm) {
    int value = 5;
    EXPECT_EQ(ncclAllReduce(&value, &value, 1, ncclInt, rank ? ncclMax : ncclSum, comm, nullptr),
              ncclSuccess);
    EXPECT_EQ(value, rank ? 5 : 10);
  });
}

TEST(HostTransport, BlockedRankSleepsUntilAborted) {
  ncclComm_t comms[2];
  ASSERT_EQ(ncclCommInitAll(comms, 2, nullptr), ncclSuccess);
  std::promise<long> thread_id;
  std::future<ncclResult_t> result = std::async(std::launch::async, [&] {
    int value = 1;
    thread_id.set_value(syscall(SYS_gettid));
    return ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comms[0], nullptr);
  });
  // Once rank 1 can read rank 0's part, rank 0 is inside its call.
  int part = 0;
  ncclBroadcast(nullptr, &part, 1, ncclInt, /*root=*/0, comms[1], nullptr);
  const std::string stat =
      "/proc/self/task/" + std::to_string(thread_id.get_future().get()) + "/stat";
  for (std::string line; line.find(") S ") == std::string::npos;) {
    std::getline(std::ifstream(stat), line);
  }
  ncclCommAbort(comms[0]);
  EXPECT_EQ(result.get(), ncclInvalidUsage);
  ncclCommDestroy(comms[1]);
}

TEST(HostTransport, RefusedCallFailsItsGroup) {
  RunRanks(1, [](int, ncclComm_t comm) {
    int value = 1;
    ncclGroupStart();
    EXPECT_EQ(ncclBcast(&value, 1, ncclInt, /*root=*/1, comm, nullptr), ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("root"));
    EXPECT_EQ(ncclBcast(&value, 1, ncclInt, /*root=*/0, comm, nullptr), ncclSuccess);
  });
}

}  // namespace
