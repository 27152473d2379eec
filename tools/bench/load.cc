// Plays simulated jobs to a running coordinator, with a gRPC connection for every eight ranks.
//
//   load ADDRESS scale RANKS STEPS   100 calls a second, and a missing key in the last step
//   load ADDRESS calls COUNT         one job's calls, as fast as they are verified
//   load ADDRESS jobs COUNT          jobs of one step, one after another

#include <algorithm>
#include <cstdio>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "tools/bench/node.h"
#include "watchdog/agent/uplink/grpc_link.h"
#include "watchdog/base/host.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/transport/channel.h"
#include "watchdog/wire/rank_runs.h"

namespace rankwatch::bench {
namespace {

constexpr int kRanksPerNode = 8;
constexpr absl::Duration kCallInterval = absl::Milliseconds(10);
constexpr absl::Duration kLookInterval = absl::Milliseconds(5);
constexpr absl::Duration kPatience = absl::Seconds(60);

// One job's agents, driven from one thread.
class Cluster {
 public:
  struct Agent {
    Node node;
    std::unique_ptr<GrpcLink> link;
    absl::Time next_send;
    absl::Duration pace, to_job_time;
    uint64_t verified = 0;
    std::deque<uint64_t> gates;  // The calls that its ranks wait for.
    std::optional<absl::Time> told;
    bool joined = false, ended = false;
  };

  Cluster(const std::string& address, Node::Job job) : job_(std::move(job)) {
    for (int first = 0; first < job_.ranks; first += kRanksPerNode) {
      const size_t index = agents_.size();
      Agent& agent = agents_.emplace_back(Node(job_, first, kRanksPerNode));
      agent.link = std::make_unique<GrpcLink>(Connect(address, {}), "", [this, index] {
        const absl::MutexLock lock(mutex_);
        ready_.push_back(index);
      });
      Send(agent, agent.node.Hello());
      Send(agent, agent.node.Start());
      // Nodes do not all start at once, and none may fall silent meanwhile.
      if (index % 64 == 63) Await([](const Agent& each) { return each.joined; });
    }
    Await([](const Agent& agent) { return agent.joined; });
  }

  void Send(Agent& agent, Node::Message message) const {
    if (!agent.gates.empty()) {
      (*message->mutable_batch()->mutable_awaited())[job_.world] = agent.gates.front();
    }
    if (message->has_batch() && agent.joined) {
      message->mutable_batch()->set_job_time_ns(absl::ToUnixNanos(absl::Now() + agent.to_job_time));
    }
    agent.link->Send(std::move(message));
  }

  // Takes the verdicts that come within a moment.
  void Listen() {
    std::vector<size_t> ready;
    {
      const auto any = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return !ready_.empty(); };
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(&any), absl::Milliseconds(1));
      ready.swap(ready_);
    }
    for (const size_t index : ready) {
      Agent& agent = agents_[index];
      for (proto::Verdict& verdict : agent.link->TakeVerdicts()) Take(agent, verdict);
      if (const auto end = agent.link->ended(); end && !end->ok()) problem_ = end->message();
    }
  }

  // Agents send only heartbeats meanwhile.
  bool Await(absl::FunctionRef<bool(const Agent&)> done) {
    const absl::Time deadline = absl::Now() + kPatience;
    for (size_t waiting = 0; problem_.empty(); Listen()) {
      while (waiting < agents_.size() && done(agents_[waiting])) ++waiting;
      if (waiting == agents_.size()) return true;
      const absl::Time now = absl::Now();
      if (now > deadline) problem_ = "no answer in a minute";
      if (now < next_heartbeats_) continue;
      next_heartbeats_ = now + absl::Milliseconds(10);
      for (Agent& agent : agents_) {
        if (!agent.joined || now < agent.next_send) continue;
        agent.next_send = now + std::max(agent.pace, absl::Milliseconds(100));
        Send(agent, agent.node.CallsUpTo(agent.node.calls_made()));
      }
    }
    return false;
  }

  bool End() {
    for (Agent& agent : agents_) {
      Send(agent, agent.node.End());
      agent.link->Close();
    }
    return Await([](const Agent& agent) { return agent.ended; });
  }

  // Makes calls in real time, whatever the coordinator does, until the last of `steps`. There
  // the ranks hang at the fault's next call, and no gate hurries their batches.
  void Train(uint64_t steps) {
    start_ = absl::Now();
    const uint64_t last = (steps - 1) * Node::kCallsPerStep + Node::kFaultyCall + 1;
    for (size_t i = 0; i < agents_.size(); ++i) {
      agents_[i].pace = agents_.back().pace;
      agents_[i].next_send = start_ + agents_[i].pace * i / agents_.size();
    }
    absl::Time next_look = start_;
    for (bool more = true; more && problem_.empty(); Listen()) {
      const absl::Time now = absl::Now();
      if (now < next_look) continue;
      next_look = start_ + absl::Floor(now - start_, kLookInterval) + kLookInterval;
      more = false;
      const uint64_t due = std::min<uint64_t>((now - start_) / kCallInterval, last);
      for (Agent& agent : agents_) {
        const uint64_t made = agent.node.calls_made();
        const uint64_t gate = (made / Node::kCallsPerStep + 1) * Node::kCallsPerStep;
        more |= made < last;
        if (due <= made || (due < gate && now < agent.next_send)) continue;
        if (due >= gate) agent.gates.push_back(gate);
        if (now >= agent.next_send) agent.next_send = now + agent.pace;
        Send(agent, agent.node.CallsUpTo(std::min(due, gate)));
      }
    }
  }

  absl::Time TimeOfCall(uint64_t sequence) const { return start_ + kCallInterval * sequence; }
  std::deque<Agent>& agents() { return agents_; }
  std::vector<double>& gate_ms() { return gate_ms_; }
  const proto::Report& report() const { return report_; }
  const std::string& problem() const { return problem_; }

 private:
  void Take(Agent& agent, proto::Verdict& verdict) {
    agent.joined = true;
    agent.to_job_time = absl::FromUnixNanos(verdict.job_time_ns()) - absl::Now();
    agent.ended |= verdict.last();
    agent.pace = absl::Nanoseconds(verdict.pace_ns());
    if (verdict.verified().contains(job_.world)) agent.verified = verdict.verified().at(job_.world);
    for (; !agent.gates.empty() && agent.gates.front() <= agent.verified; agent.gates.pop_front()) {
      gate_ms_.push_back(absl::ToDoubleMilliseconds(absl::Now() - TimeOfCall(agent.gates.front())));
    }
    const auto& findings = verdict.report().findings();
    if (!agent.told && !findings.empty() && findings[0].halted() && findings[0].settled()) {
      agent.told = absl::Now();
      report_ = std::move(*verdict.mutable_report());
    } else if (verdict.last() && !agent.told) {
      report_ = std::move(*verdict.mutable_report());
    }
  }

  const Node::Job job_;
  absl::Mutex mutex_;
  std::vector<size_t> ready_ ABSL_GUARDED_BY(mutex_);
  std::deque<Agent> agents_;
  absl::Time start_, next_heartbeats_;
  std::vector<double> gate_ms_;
  proto::Report report_;
  std::string problem_;
};

int Fail(const std::string& problem) {
  std::puts(problem.c_str());
  return 1;
}

// Prints a line of figures, then the finding.
int Scale(const std::string& address, int ranks, int steps) {
  const int culprit = ranks * 3 / 4 + 1;
  Cluster cluster(address, {"scale", 1, ranks, steps - 1, culprit});
  cluster.Train(steps);
  if (!cluster.Await([](const auto& agent) { return agent.told.has_value(); })) {
    return Fail(cluster.problem());
  }
  proto::Report report = cluster.report();
  UnpackRanks(report);
  const proto::Finding& finding = report.findings(0);
  const bool right = finding.kind() == proto::Finding::KEY_MISMATCH &&
                     std::ranges::equal(finding.culprits(), std::vector{culprit});
  const absl::Time fault =
      cluster.TimeOfCall((steps - 1) * Node::kCallsPerStep + Node::kFaultyCall);
  const auto [first, last] =
      std::ranges::minmax_element(cluster.agents(), {}, &Cluster::Agent::told);
  std::vector<double>& gates = cluster.gate_ms();
  if (gates.empty()) return Fail("no gate was opened");
  std::ranges::sort(gates);
  absl::PrintF("%d %.1f %.1f %.1f %.1f %d %d\n%s", right,
               absl::ToDoubleMilliseconds(*first->told - fault),
               absl::ToDoubleMilliseconds(*last->told - fault), gates[gates.size() / 2],
               gates[gates.size() * 99 / 100], cluster.report().operations_checked(),
               cluster.report().findings_size(), RenderFinding(finding, Colour::kOff));
  return cluster.End() ? 0 : Fail(cluster.problem());
}

// Prints a line after each tenth, and waits for one in return, so that the caller can measure.
void Checkpoint(uint64_t done, uint64_t count) {
  if (done % (count / 10) != 0) return;
  absl::PrintF("%d\n", done);
  std::fflush(stdout);
  std::getchar();
}

bool RunSteps(Cluster& cluster, uint64_t calls, bool checkpoints) {
  for (uint64_t made = Node::kCallsPerStep; made <= calls; made += Node::kCallsPerStep) {
    for (auto& agent : cluster.agents()) cluster.Send(agent, agent.node.CallsUpTo(made));
    if (!cluster.Await([&](const auto& agent) { return agent.verified >= made; })) return false;
    if (checkpoints) Checkpoint(made, calls);
  }
  return cluster.End() && cluster.report().operations_checked() == calls &&
         cluster.report().findings().empty();
}

int Main(const std::vector<std::string>& words) {
  int count = 0, steps = 0;
  const bool counted = words.size() >= 3 && absl::SimpleAtoi(words[2], &count) && count >= 8;
  if (counted && words[1] == "scale" && words.size() == 4 && absl::SimpleAtoi(words[3], &steps)) {
    AllowAllDescriptors();
    return Scale(words[0], count, steps);
  }
  if (counted && words[1] == "calls" && count >= 1000) {
    Cluster cluster(words[0], {"calls", 1, 2 * kRanksPerNode});
    return RunSteps(cluster, count, true) ? 0 : Fail("not all checked: " + cluster.problem());
  }
  if (!counted || words[1] != "jobs" || count < 10) return Fail("wrong usage; see load.cc");
  for (int job = 1; job <= count; ++job) {
    Cluster cluster(words[0],
                    {absl::StrFormat("job-%d", job), uint64_t{1} + job, 2 * kRanksPerNode});
    if (!RunSteps(cluster, Node::kCallsPerStep, false))
      return Fail("not all checked: " + cluster.problem());
    Checkpoint(job, count);
  }
  return 0;
}

}  // namespace
}  // namespace rankwatch::bench

int main(int argc, char** argv) { return rankwatch::bench::Main({argv + 1, argv + argc}); }
