// An NCCL program for the host transport, which knows nothing of rankwatch.
//
//   nccl_job bursts       prints the median nanoseconds of a call on one rank
//   nccl_job paced RATE   eight ranks make RATE calls a second, or sleep if that is 0. A line is
//                         printed as they begin, and one as they end

#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

constexpr int kBursts = 200, kCallsPerBurst = 1000, kPacedRanks = 8;
constexpr std::chrono::seconds kWarmUp(2), kPacedTime(8);

void Must(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "nccl_job: %s\n", ncclGetErrorString(result));
  std::exit(1);
}

void Call(ncclComm_t comm) {
  int value = 0;
  Must(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, nullptr));
}

// The pauses let the agent empty the ring, since a record that is dropped costs less.
void Bursts(ncclComm_t comm) {
  std::vector<double> times;
  for (int burst = 0; burst < kBursts; ++burst) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kCallsPerBurst; ++i) Call(comm);
    times.push_back(static_cast<double>(nanoseconds(Clock::now() - start).count()));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  std::ranges::sort(times);
  std::printf("%.1f\n", times[times.size() / 2] / kCallsPerBurst);
}

void Pace(ncclComm_t comm, int rate, std::chrono::seconds time, bool prints) {
  const Clock::time_point start = Clock::now();
  const int64_t calls = rate * time.count();
  for (int64_t i = 0; i < calls; ++i) {
    std::this_thread::sleep_until(start + nanoseconds(time) * i / calls);
    Call(comm);
  }
  std::this_thread::sleep_until(start + time);
  if (prints) std::puts("done");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool paced = words.size() == 2 && words[0] == "paced";
  if (!paced && words != std::vector<std::string>{"bursts"}) {
    std::fputs("nccl_job: wrong usage; see nccl_job.cc\n", stderr);
    return 2;
  }
  ncclUniqueId id;
  Must(ncclGetUniqueId(&id));
  const int ranks = paced ? kPacedRanks : 1;
  int rank = ranks - 1;
  while (rank > 0 && fork() != 0) --rank;

  ncclComm_t comm = nullptr;
  Must(ncclCommInitRank(&comm, ranks, id, rank));
  if (paced) {
    for (const auto time : {kWarmUp, kPacedTime}) Pace(comm, std::stoi(words[1]), time, rank == 0);
  } else {
    Bursts(comm);
  }
  Call(comm);
  Must(ncclCommDestroy(comm));
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;
  return failed != 0;
}
