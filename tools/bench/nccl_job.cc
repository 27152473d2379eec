// An NCCL program that knows nothing of rankwatch.
//
//   nccl_job turns        for turns.py, prints the nanoseconds of a call on one rank
//   nccl_job hang MS      eight ranks make 1,000 calls a second for MS ms, then one differs
//   nccl_job paced RATE   eight ranks make RATE calls a second, or sleep if that is 0. A line is
//                         printed as they begin, and one as they end

#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

constexpr int kCallsPerTurn = 500, kUntimedCalls = 100, kUntimedTurns = 70, kPacedRanks = 8;
constexpr std::chrono::seconds kWarmUp(2), kPacedTime(8);

void Must(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "nccl_job: %s\n", ncclGetErrorString(result));
  std::exit(1);
}

// On one rank, the real NCCL does not touch a buffer that is reduced in place.
void Call(ncclComm_t comm, size_t count = 1) {
  int values[2] = {};
  Must(ncclAllReduce(values, values, count, ncclInt32, ncclSum, comm, nullptr));
}

// The first calls find the caches cold. The pause lets the agent and the GPU catch up, since a call
// that is let go by costs less.
double TimeTurn(ncclComm_t comm) {
  for (int i = 0; i < kUntimedCalls; ++i) Call(comm);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < kCallsPerTurn; ++i) Call(comm);
  const auto time = static_cast<double>(nanoseconds(Clock::now() - start).count());
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return time / kCallsPerTurn;
}

void TakeTurns(ncclComm_t comm, std::FILE* figures) {
  // These touch each page of the journal for the first time.
  for (int i = 0; i < kUntimedTurns; ++i) TimeTurn(comm);
  for (char turn = 0; read(STDIN_FILENO, &turn, 1) == 1;) {
    std::fprintf(figures, "%.1f\n", TimeTurn(comm));
    std::fflush(figures);
  }
}

void Pace(ncclComm_t comm, int rate, std::chrono::milliseconds time, bool prints) {
  const Clock::time_point start = Clock::now();
  const int64_t calls = rate * time.count() / 1000;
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
  const bool hangs = words.size() == 2 && words[0] == "hang";
  if (!paced && !hangs && words != std::vector<std::string>{"turns"}) {
    std::fputs("nccl_job: wrong usage; see nccl_job.cc\n", stderr);
    return 2;
  }
  // NCCL may print its version.
  std::FILE* figures = fdopen(dup(STDOUT_FILENO), "w");
  if (!paced) dup2(STDERR_FILENO, STDOUT_FILENO);
  ncclUniqueId id;
  Must(ncclGetUniqueId(&id));
  const int ranks = paced || hangs ? kPacedRanks : 1;
  int rank = ranks - 1;
  while (rank > 0 && fork() != 0) --rank;

  ncclComm_t comm = nullptr;
  Must(ncclCommInitRank(&comm, ranks, id, rank));
  if (paced) {
    for (const auto time : {kWarmUp, kPacedTime}) Pace(comm, std::stoi(words[1]), time, rank == 0);
  } else if (hangs) {
    Pace(comm, 1000, std::chrono::milliseconds(std::stoi(words[1])), false);
    Call(comm, rank == 0 ? 2 : 1);
    pause();
  } else {
    TakeTurns(comm, figures);
  }
  Call(comm);
  Must(ncclCommDestroy(comm));
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;
  return failed != 0;
}
