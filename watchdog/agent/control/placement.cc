#include "watchdog/agent/control/placement.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace rankwatch {
namespace {

using Lookup = absl::FunctionRef<std::string(const char*)>;

// Slurm gives its batch, extern and interactive steps numbers from here up.
constexpr uint32_t kFirstSpecialStep = 0xfffffff0;

uint32_t Number(std::string_view text) {
  uint32_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

std::string FirstOf(Lookup variable, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = variable(name); !value.empty()) return value;
  }
  return "";
}

// The flags of a torchrun in the command, or in a shell's script there, as "RDZV_ID" and so on.
std::optional<std::map<std::string, std::string>> TorchrunFlags(
    const std::vector<std::string>& command) {
  std::vector<std::string_view> words;
  for (const std::string& argument : command) {
    for (const std::string_view word :
         absl::StrSplit(argument, absl::ByAnyChar(" \t\n\\\"'="), absl::SkipEmpty())) {
      words.push_back(word);
    }
  }
  auto word = std::ranges::find_if(words, [](std::string_view each) {
    return each.substr(each.rfind('/') + 1) == "torchrun" || each == "torch.distributed.run" ||
           each == "torch.distributed.launch";
  });
  if (word == words.end()) return std::nullopt;
  std::map<std::string, std::string> flags;
  for (; word != words.end() && !word->ends_with(".py"); ++word) {
    if (!word->starts_with("--")) continue;
    std::string name = absl::AsciiStrToUpper(word->substr(2));
    std::ranges::replace(name, '-', '_');
    flags.emplace(name, word + 1 == words.end() ? "" : word[1]);
  }
  return flags;
}

// A job's pods are named NAME-N, or NAME-ROLE-N by Kubeflow. `host` may be a pod's full address.
std::string JobOfPod(std::string_view host) {
  std::vector<std::string_view> words =
      absl::StrSplit(host.substr(0, host.find_first_of(".:")), '-');
  const auto numeric = [](std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, absl::ascii_isdigit);
  };
  // Clouds name their nodes by address, as in ip-10-0-1-23.
  const bool of_node = words.size() > 4 && std::all_of(words.end() - 4, words.end(), numeric);
  if (words.size() < 2 || !numeric(words.back()) || of_node) return "";
  words.pop_back();
  if (words.size() > 1 && (words.back() == "master" || words.back() == "worker")) words.pop_back();
  return absl::StrCat("k8s-", absl::StrJoin(words, "-"));
}

// How torchrun, inside the agent or around it, meets the job's other nodes.
struct Meeting {
  std::string id, port;
  uint32_t agents;
  std::string address;

  bool named() const { return !id.empty() && id != "none"; }

  // The address is left out, since the first node often calls itself localhost.
  std::string Name() const {
    return absl::StrCat("torchrun-", named() ? id : port.empty() ? "29500" : port);
  }
};

}  // namespace

Placement FindPlacement(Lookup variable, const std::vector<std::string>& command) {
  const std::string slurm_job = variable("SLURM_JOB_ID"), step = variable("SLURM_STEP_ID");
  const bool in_pod = !variable("KUBERNETES_SERVICE_HOST").empty();
  std::string kubernetes = in_pod ? JobOfPod(variable("HOSTNAME")) : "";
  Placement placement = {
      .attempt = Number(FirstOf(variable, {"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"})),
      .allocation = slurm_job.empty() ? kubernetes : "slurm-" + slurm_job};

  std::optional<Meeting> meeting;
  if (const auto flags = TorchrunFlags(command)) {
    const auto flag = [&](const std::string& name) {
      return flags->contains(name) ? flags->at(name) : variable(("PET_" + name).c_str());
    };
    const std::string nodes = flag("NNODES"), endpoint = flag("RDZV_ENDPOINT");
    if (nodes.empty() || nodes == "1" || nodes == "1:1") return placement;
    const size_t colon = endpoint.rfind(':');
    meeting = {flag("RDZV_ID"),
               colon == std::string::npos ? flag("MASTER_PORT") : endpoint.substr(colon + 1),
               Number(nodes.substr(0, nodes.find(':'))),
               endpoint.empty() ? flag("MASTER_ADDR") : endpoint};
  } else if (const uint32_t size = Number(variable("WORLD_SIZE"));
             size > 1 && !variable("RANK").empty()) {
    meeting = {variable("TORCHELASTIC_RUN_ID"), variable("MASTER_PORT"), size,
               variable("MASTER_ADDR")};
  }
  // Under hostNetwork a pod has its node's name, so what the pods were told in common comes first.
  if (in_pod && meeting && meeting->named()) {
    kubernetes = meeting->Name();
  } else if (in_pod && meeting && !JobOfPod(meeting->address).empty()) {
    kubernetes = JobOfPod(meeting->address);
  }

  const bool in_step = !step.empty() && Number(step) < kFirstSpecialStep;
  const uint32_t tasks =
      in_step ? Number(FirstOf(variable, {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"})) : 0;
  const uint32_t mpi_ranks = Number(FirstOf(variable, {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}));
  const std::string mpi_job =
      FirstOf(variable, {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PMI_KVSNAME"});
  // mpirun starts its daemons in a Slurm step of their own, and its first node's ranks outside it.
  if (mpi_ranks > 1 && (tasks != mpi_ranks || !variable("OMPI_COMM_WORLD_SIZE").empty())) {
    placement.job = absl::StrCat(slurm_job.empty() ? "" : placement.allocation + "-", "mpi",
                                 mpi_job.empty() ? "" : "-", mpi_job);
    placement.agents = mpi_ranks;
  } else if (!slurm_job.empty() && tasks > 1) {
    placement.job = absl::StrCat(placement.allocation, ".", step);
    placement.agents = tasks;
  } else if (!kubernetes.empty() && (meeting || !variable("JOB_COMPLETION_INDEX").empty() ||
                                     Number(variable("PET_NNODES")) > 1)) {
    placement.job = kubernetes;
  } else if (meeting) {
    placement.job =
        absl::StrCat(placement.allocation, slurm_job.empty() ? "" : "-", meeting->Name());
  } else if (!in_step && Number(FirstOf(variable, {"SLURM_JOB_NUM_NODES", "SLURM_NNODES"})) > 1) {
    placement.job = placement.allocation;
  }
  if (placement.agents == 0 && meeting) placement.agents = meeting->agents;
  return placement;
}

}  // namespace rankwatch
