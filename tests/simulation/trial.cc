#include "tests/simulation/trial.h"

#include <algorithm>
#include <list>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/simulation/network.h"
#include "tests/simulation/silent_fault.h"

namespace rankwatch::simulation {
namespace {

using proto::Finding;

constexpr int kTickMs = 20, kLimitMs = 60'000;
constexpr uint64_t kStallAfterNs = 3'000'000'000, kTimeoutNs = 6'000'000'000;

bool Stops(const Finding& finding) {
  return finding.severity() == Finding::ERROR && !finding.leaves_job_running();
}

// Sets `closed_a_gate` if any report on the way had an error that stops a job.
proto::Report Watch(const Plan& plan, bool faulty, Random& random,
                    std::optional<size_t> history_bytes, bool& closed_a_gate) {
  proto::Hello hello;
  hello.set_stall_after_ns(kStallAfterNs);
  if (faulty) {
    hello.set_timeout_ns(kTimeoutNs);
    hello.add_escalated(Finding::NO_PROGRESS);
  }
  Job job(hello), successor(hello);
  Ranks ranks(plan);
  std::list<Node> nodes;
  const int size = static_cast<int>(plan.ranks.size()), per_node = random.Between(1, size);
  hello.set_agents((size + per_node - 1) / per_node);
  for (int first = 0; first < size; first += per_node) {
    std::vector<int> own(std::min(per_node, size - first));
    std::iota(own.begin(), own.end(), first);
    hello.set_agent(first + 1);
    nodes.emplace_back(own, hello, job, ranks, random);
    if (history_bytes) nodes.back().KeepBacklog(*history_bytes);
  }
  const int restart_ms = history_bytes ? kTickMs * random.Between(1, 100) : kForeverMs;
  for (int now_ms = 0; now_ms < kLimitMs; now_ms += kTickMs) {
    for (Node& node : nodes) {
      if (now_ms == restart_ms) node.NoticeRestart(successor, now_ms);
    }
    ranks.Run(now_ms);
    for (Node& node : nodes) {
      if (node.done()) continue;
      node.Run(now_ms);
      const auto& findings = node.report().findings();
      const auto fatal = std::ranges::find_if(findings, Stops);
      closed_a_gate |= fatal != findings.end();
      if ((fatal != findings.end() && fatal->settled() && !node.done()) ||
          std::ranges::all_of(nodes, &Node::done)) {
        return node.report();
      }
    }
  }
  proto::Report report = nodes.front().report();
  report.add_unchecked("the simulated job never ended");
  closed_a_gate = true;
  return report;
}

std::string Judge(const Fault& fault, const proto::Report& report) {
  if (report.findings().empty() || report.findings(0).severity() != Finding::ERROR)
    return "no error";
  const Finding& finding = report.findings(0);
  const bool right = fault.can_be_told
                         ? std::ranges::equal(finding.culprits(), fault.culprits)
                         : std::ranges::count(finding.culprits(), fault.culprits[0]) > 0;
  if (finding.kind() == fault.kind && right) return "";
  return absl::StrCat(
      Finding::Kind_Name(finding.kind()), " blames [", absl::StrJoin(finding.culprits(), ","),
      "], not ", Finding::Kind_Name(fault.kind), " [", absl::StrJoin(fault.culprits, ","), "]");
}

std::string JudgeSilent(const Fault& fault, const proto::Report& report) {
  if (fault.kind == Finding::LAYOUT_MISMATCH) return Judge(fault, report);
  const auto text = [](int kind, int evidence, const auto& culprits) {
    return absl::StrCat(Finding::Kind_Name(kind), " by ", proto::ReplicaPart::Kind_Name(evidence),
                        " [", absl::StrJoin(culprits, ","), "]");
  };
  std::string found;
  for (const Finding& finding : report.findings()) {
    // The simulated network does break, and ranks do pause.
    if (finding.kind() < Finding::REPLICA_DRIFT && finding.severity() == Finding::WARNING) continue;
    found += text(finding.kind(), finding.drift().evidence(), finding.culprits());
  }
  const std::string wanted =
      fault.kind == Finding::Kind() ? "" : text(fault.kind, fault.evidence, fault.culprits);
  return found == wanted ? "" : absl::StrCat("'", found, "', not '", wanted, "'");
}

}  // namespace

Trial RunTrial(uint64_t seed, bool faulty, uint64_t delivery, std::optional<size_t> history_bytes) {
  Random random(2 * seed + faulty);
  Plan plan = GeneratePlan(random);
  Trial trial;
  if (faulty) {
    trial.fault = PlantFault(plan, random);
  } else {
    AddDistractions(plan, random);
  }
  // Records lost at a fault, or in the step that it is judged by, would take its proof with them.
  if (random.OneIn(4)) LoseRecords(plan, faulty ? trial.fault->step - 1 : plan.steps + 1, random);

  Random network(seed << 8 ^ delivery);
  bool closed_a_gate = false;
  trial.report = Watch(plan, faulty, network, history_bytes, closed_a_gate);
  if (faulty) {
    trial.complaint = Judge(*trial.fault, trial.report);
  } else if (closed_a_gate ||
             std::ranges::count(trial.report.findings(), Finding::ERROR, &Finding::severity) > 0) {
    trial.complaint = "an error in a correct job";
  }
  return trial;
}

Trial RunSilentTrial(uint64_t seed) {
  Random random(seed);
  Plan plan = GeneratePlan(random);
  Trial trial = {PlantSilentFault(plan, random)};
  bool closed_a_gate = false;
  trial.report = Watch(plan, /*faulty=*/false, random, std::nullopt, closed_a_gate);
  trial.complaint = JudgeSilent(*trial.fault, trial.report);
  return trial;
}

}  // namespace rankwatch::simulation
