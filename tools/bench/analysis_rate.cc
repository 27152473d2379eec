// Prints how many millions of rank-calls a second the analysis takes in, on one thread, from a
// healthy job whose agents have eight ranks each and send a step at a time.
//
//   analysis_rate RANKS

#include <cstdio>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "tools/bench/node.h"
#include "watchdog/analysis/analysis.h"

int main(int argc, char** argv) {
  using rankwatch::bench::Node;
  constexpr int kRanksPerNode = 8;
  constexpr uint64_t kRankCalls = 10'000'000;
  int ranks = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &ranks) || ranks <= 0 || ranks % kRanksPerNode != 0) {
    std::fputs("analysis_rate: give a number of ranks that is a multiple of 8\n", stderr);
    return 2;
  }

  rankwatch::Analysis analysis;
  absl::Time now = absl::UnixEpoch();
  std::vector<Node> nodes;
  for (int first = 0; first < ranks; first += kRanksPerNode) {
    nodes.emplace_back(Node::Job{"rate", 1, ranks}, first, kRanksPerNode);
    analysis.Add(nodes.back().Start()->batch(), now);
  }
  absl::Duration spent;
  uint64_t calls = 0;
  while (calls * ranks < kRankCalls) {
    calls += Node::kCallsPerStep;
    now += absl::Seconds(1);
    for (Node& node : nodes) {
      const Node::Message message = node.CallsUpTo(calls);
      const absl::Time start = absl::Now();
      analysis.Add(message->batch(), now);
      spent += absl::Now() - start;
    }
  }
  if (analysis.operations_checked() != calls || !analysis.Report().findings().empty()) {
    std::fputs("analysis_rate: the job was not found healthy\n", stderr);
    return 1;
  }
  std::printf("%.1f\n", static_cast<double>(calls * ranks) / absl::ToDoubleMicroseconds(spent));
  return 0;
}
