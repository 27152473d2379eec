#include <future>
#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "watchdog/doctor/file_checks.h"
#include "watchdog/doctor/gpu_checks.h"

namespace rankwatch::doctor {
namespace {

using Names = std::vector<std::string>;
using Pair = std::pair<std::string, std::string>;

constexpr std::string_view kNoPair = "there are not two GPUs";

// Each GPU meets each other once, and is in at most one pair of a round.
std::vector<std::vector<Pair>> Rounds(const Names& gpus) {
  std::vector<std::vector<Pair>> rounds(gpus.size());
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = a + 1; b < gpus.size(); ++b) {
      rounds[(a + b) % gpus.size()].emplace_back(gpus[a], gpus[b]);
    }
  }
  std::erase_if(rounds, [](const auto& round) { return round.empty(); });
  return rounds;
}

// Returns what went wrong, or nothing.
std::string Try(const Pair& pair, const Survey& survey, const Tools& tools) {
  const Answers answers =
      Answers::Of({tools.probe, survey.nccl_library, pair.first, pair.second}, tools.deadline);
  if (!answers.status().ok()) return std::string(answers.status().message());
  return answers.All("summed").size() == 2 ? "" : "a process ended early";
}

void CheckVisible(const Machine& machine, const Answers& probe, const Checklist& list) {
  if (!probe.status().ok()) return list.NotChecked("the driver does not start");
  const Names gpus = probe.All("gpu");
  const size_t present = PciGpus(machine).size();
  const std::string limit = machine.Variable("CUDA_VISIBLE_DEVICES");
  if (gpus.empty()) {
    return list.Warning(
        absl::StrCat("no GPU is visible",
                     present > 0 ? absl::StrCat(", of ", present, " on the PCI bus") : ""),
        present == 0 ? "use a machine with GPUs; without one, Gloo jobs and `rankwatch demo` run"
                     : absl::StrCat("ask the scheduler or Docker for GPUs, and check "
                                    "CUDA_VISIBLE_DEVICES, which is '",
                                    limit, "'"));
  }
  list.Ok(absl::StrCat(
      gpus.size(), present > gpus.size() ? absl::StrCat(" of ", present) : "",
      " visible: ", absl::StrJoin(std::set<std::string>(gpus.begin(), gpus.end()), ", ")));
}

}  // namespace

void CheckGpus(const Machine& machine, const Survey& survey, Checks& checks) {
  CheckVisible(machine, survey.probe, {checks, "gpus"});
  const Checklist list(checks, "peer-access");
  const Names apart = survey.probe.All("no-peer");
  if (survey.probe.All("gpu").size() < 2) return list.NotChecked(kNoPair);
  if (apart.empty()) return list.Ok("every GPU can reach every other's memory");
  list.Warning(
      "these GPUs copy through the host's memory, which is slow: " + absl::StrJoin(apart, ", "),
      "choose GPUs that `nvidia-smi topo -p2p r` shows as OK; GeForce cards have none");
}

void CheckPairs(const Survey& survey, const Tools& tools, Checks& checks) {
  const Checklist list(checks, "all-reduce");
  const size_t count = survey.probe.All("gpu").size();
  if (count < 2) return list.NotChecked(kNoPair);
  if (survey.probe.Number("nccl") == 0) {
    return list.NotChecked("libnccl.so.2 is not found", "add its folder to LD_LIBRARY_PATH");
  }
  const Names busy = survey.probe.All("in-use");
  Names idle;
  for (size_t gpu = 0; gpu < count; ++gpu) {
    if (!absl::c_linear_search(busy, absl::StrCat(gpu))) idle.push_back(absl::StrCat(gpu));
  }

  std::map<std::string, Names> outcomes;
  size_t left = idle.size() * (idle.size() - 1) / 2;
  for (const std::vector<Pair>& round : Rounds(idle)) {
    std::map<std::string, std::future<std::string>> trials;
    for (const Pair& pair : round) {
      trials[pair.first + "-" + pair.second] =
          std::async(std::launch::async, Try, std::cref(pair), std::cref(survey), std::cref(tools));
    }
    for (auto& [name, trial] : trials) outcomes[trial.get()].push_back(name);
    left -= round.size();
    // When nothing works, more rounds would only take their deadlines.
    if (!outcomes.contains("") && round.size() > 1) break;
  }
  for (auto& [failure, pairs] : outcomes) {
    absl::c_sort(pairs);
    if (failure.empty()) {
      list.Ok(absl::StrCat("the sum is right on ", pairs.size(),
                           pairs.size() == 1 ? " pair" : " pairs", " of GPUs"));
    } else {
      list.Error(
          absl::StrCat("between GPUs ", absl::StrJoin(pairs, ", "), ": ", failure),
          "run this again with NCCL_P2P_DISABLE=1. If it then passes, direct copies are "
          "broken: see iommu and acs. If not, NCCL_DEBUG=WARN with NCCL_DEBUG_FILE says why");
    }
  }
  if (left > 0) list.NotChecked(absl::StrCat(left, " more pairs, since all before them failed"));
  if (!busy.empty()) {
    list.NotChecked(
        "a job is using these GPUs, so they were left alone: " + absl::StrJoin(busy, ", "),
        "run this again when it has ended");
  }
}

}  // namespace rankwatch::doctor
