#include "watchdog/inspect/jobs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"
#include "watchdog/inspect/locals.h"
#include "watchdog/inspect/memory.h"
#include "watchdog/stacks/python_stacks.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::inspect {
namespace {

// The variables with a rank and a number of ranks. A launcher's come before a scheduler's, which
// its workers inherit.
constexpr std::pair<std::string_view, std::string_view> kRankVariables[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"LOCAL_RANK", "WORLD_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"}};

struct Place {
  std::string_view variable;  // Empty for a process that torch.multiprocessing started.
  int rank = 0, size = 0;

  bool operator==(const Place&) const = default;
};

struct Process {
  pid_t parent = 0;
  std::map<std::string, std::string, std::less<>> variables;
  bool has_torch = false;
  bool launches = false;
  std::optional<Place> place;

  void AddVariables(const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      variables.emplace(
          std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits('=', 1))));
    }
  }

  std::string Variable(std::string_view name) const {
    const auto found = variables.find(name);
    return found == variables.end() ? "" : found->second;
  }
};

std::optional<Place> PlaceByVariables(const Process& process) {
  for (const auto& [rank, size] : kRankVariables) {
    Place place = {rank};
    // Lightning gives its workers only this, which on the first machine is the rank.
    if (rank == "LOCAL_RANK" && process.Variable("NODE_RANK") != "0") continue;
    if (absl::SimpleAtoi(process.Variable(rank), &place.rank) &&
        absl::SimpleAtoi(process.Variable(size), &place.size) && place.rank >= 0 &&
        place.rank < place.size && place.size <= kMaxRanks) {
      return place;
    }
  }
  return std::nullopt;
}

class Table {
 public:
  // Only a process that has PyTorch or NCCL loaded can be a rank.
  explicit Table(const std::vector<pid_t>& pids) {
    for (const pid_t pid : pids) {
      const std::optional<ProcessId> id = ProcessId::Of(pid);
      if (!id) continue;
      Process& process = processes_[pid];
      process.parent = id->Parent();
      const std::string maps = ProcFile(pid, "maps");
      process.has_torch = absl::StrContains(maps, "/libtorch_python");
      if (!process.has_torch && !absl::StrContains(maps, "/libnccl")) continue;
      process.AddVariables(absl::StrSplit(ProcFile(pid, "environ"), '\0'));
      const std::string command = id->CommandLine();
      process.launches = absl::StrContains(command, "torch.distributed.") ||
                         absl::StrContains(command, "bin/torchrun");
      if (!process.launches) process.place = PlaceByVariables(process);
    }
  }

  // Their frames show the rank from the start, whether or not they ever set a variable to it.
  void PlaceSpawned(const std::string& py_spy) {
    for (auto& [pid, process] : processes_) {
      const auto parent = processes_.find(process.parent);
      if (!process.has_torch || parent == processes_.end() || !parent->second.has_torch ||
          (process.place && process.place->variable != "SLURM_PROCID")) {
        continue;
      }
      const std::optional<int> index =
          Locals::Of(DumpWithPySpy(py_spy, pid, /*with_locals=*/true).value_or("")).spawn_index;
      if (index && *index >= 0 && *index < kMaxRanks) process.place = {.rank = *index};
    }
  }

  // Lightning's first process starts the others, and is rank 0.
  void PlaceLightningsFirst() {
    for (const auto& [pid, process] : processes_) {
      if (!process.place || process.place->variable != "LOCAL_RANK" ||
          !processes_.contains(process.parent))
        continue;
      Process& parent = processes_.at(process.parent);
      if (process.place->rank == 0 || !parent.has_torch || !parent.Variable("LOCAL_RANK").empty())
        continue;
      parent.variables = process.variables;
      parent.place = {"LOCAL_RANK", 0, process.place->size};
    }
  }

  // Ray's workers are told their ranks once they run. But a script may also set a rank only to hand
  // it down, so this leaves out a process above or below any other rank.
  void PlaceByPresentVariables() {
    std::map<pid_t, Process> present = processes_;
    for (auto& [pid, process] : present) {
      if (!process.has_torch || process.launches || process.place) continue;
      process.variables.clear();
      process.AddVariables(PresentEnvironment(pid));
      process.place = PlaceByVariables(process);
    }
    std::set<pid_t> settled;  // These, and all below them, stay as they are.
    for (const auto& [pid, process] : present) {
      if (processes_.at(pid).place) settled.insert(pid);
      for (const pid_t above : Above(process)) {
        const std::optional<Place>& theirs = present.at(above).place;
        if (process.place && theirs && (processes_.at(pid).place || theirs != process.place)) {
          settled.insert(above);
        }
      }
    }
    const auto is_settled = [&](pid_t pid) { return settled.contains(pid); };
    for (const auto& [pid, process] : present) {
      if (!is_settled(pid) && absl::c_none_of(Above(process), is_settled))
        processes_.at(pid) = process;
    }
  }

  // A rank's workers inherit its place. A process above ranks with another kind of place only
  // started them.
  std::map<pid_t, const Process*> Ranks() const {
    std::map<pid_t, const Process*> ranks;
    for (const auto& [pid, process] : processes_) {
      if (process.place) ranks[pid] = &process;
    }
    for (const auto& [pid, process] : processes_) {
      if (!process.place) continue;
      for (const pid_t above : Above(process)) {
        const std::optional<Place>& theirs = processes_.at(above).place;
        if (theirs == process.place) ranks.erase(pid);
        if (theirs && theirs->variable != process.place->variable) ranks.erase(above);
      }
    }
    return ranks;
  }

 private:
  // Ids that were used again as the table was read could make a cycle.
  std::vector<pid_t> Above(const Process& process) const {
    std::vector<pid_t> above;
    for (pid_t pid = process.parent;
         processes_.contains(pid) && above.size() + 1 < processes_.size();
         pid = processes_.at(pid).parent) {
      above.push_back(pid);
    }
    return above;
  }

  std::map<pid_t, Process> processes_;
};

// The nearest process above a rank that is not a wrapper of that rank alone, such as a script.
pid_t Launcher(const Process& process) {
  const std::string own =
      absl::StrCat(process.place->variable, "=", process.Variable(process.place->variable));
  pid_t pid = process.parent;
  for (std::optional<ProcessId> id; (id = ProcessId::Of(pid)); pid = id->Parent()) {
    const std::vector<std::string> variables = absl::StrSplit(ProcFile(pid, "environ"), '\0');
    if (!absl::c_linear_search(variables, own)) break;
  }
  return pid;
}

struct JobKey {
  std::string name;    // The same on all of the job's machines.
  pid_t launcher = 0;  // If the name does not tell the job from others here.

  auto operator<=>(const JobKey&) const = default;
};

JobKey JobOf(const Process& process) {
  const std::string slurm = Printable(process.Variable("SLURM_JOB_ID")),
                    port = Printable(process.Variable("MASTER_PORT"));
  const std::string mpi =
      Printable(process.Variable("PMIX_NAMESPACE") + process.Variable("OMPI_MCA_ess_base_jobid"));
  if (process.place->variable.empty()) return {absl::StrCat("spawned by process ", process.parent)};
  if (!port.empty()) {
    return {absl::StrCat(slurm.empty() ? "" : "slurm-" + slurm + " ", "at ",
                         Printable(process.Variable("MASTER_ADDR")), ":", port)};
  }
  if (!slurm.empty())
    return {absl::StrCat("slurm-", slurm, ".", Printable(process.Variable("SLURM_STEP_ID")))};
  // MPICH gives its ranks no name for their job.
  return mpi.empty() ? JobKey{"with no name", Launcher(process)} : JobKey{"mpi-" + mpi};
}

}  // namespace

std::vector<pid_t> UsersProcesses() {
  std::vector<pid_t> pids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error); entry != std::default_sentinel;
       entry.increment(error)) {
    struct stat owner = {};
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry->path().filename().string(), &pid) &&
        stat(entry->path().c_str(), &owner) == 0 && (geteuid() == 0 || owner.st_uid == geteuid())) {
      pids.push_back(pid);
    }
  }
  return pids;
}

absl::StatusOr<std::vector<FoundJob>> FindJobs(const std::vector<pid_t>& roots,
                                               const std::string& py_spy) {
  std::vector<pid_t> pids = roots.empty() ? UsersProcesses() : roots;
  for (const pid_t root : roots) {
    if (!ProcessId::Of(root))
      return absl::NotFoundError(absl::StrCat("there is no process ", root));
    for (const ProcessId& each : Descendants(root)) pids.push_back(each.pid);
  }
  Table table(pids);
  table.PlaceSpawned(py_spy);
  table.PlaceLightningsFirst();
  table.PlaceByPresentVariables();

  std::map<JobKey, FoundJob> named;
  for (const auto& [pid, process] : table.Ranks()) {
    const JobKey key = JobOf(*process);
    FoundJob& job = named[key];
    job.name = key.name;
    job.slurm_job = process->Variable("SLURM_JOB_ID");
    job.world_size = std::max({job.world_size, process->place->size, process->place->rank + 1});
    job.one_machine = process->Variable("LOCAL_WORLD_SIZE") == absl::StrCat(job.world_size);
    if (const auto [other, fresh] = job.ranks.emplace(process->place->rank, pid); !fresh) {
      return absl::FailedPreconditionError(
          absl::StrCat("processes ", other->second, " and ", pid, " are both rank ", other->first,
                       " of the job ", key.name, "; name the processes of one job"));
    }
  }
  // A rank that is not below the roots may still be alive.
  const bool lacks_ranks = absl::c_any_of(named, [](const auto& each) {
    return each.second.one_machine && std::ssize(each.second.ranks) < each.second.world_size;
  });
  Table everyone(!roots.empty() && lacks_ranks ? UsersProcesses() : std::vector<pid_t>());
  everyone.PlaceByPresentVariables();
  for (const auto& [pid, process] : everyone.Ranks()) {
    const auto job = named.find(JobOf(*process));
    if (job != named.end() && !job->second.ranks.contains(process->place->rank))
      job->second.one_machine = false;
  }
  std::vector<FoundJob> jobs;
  jobs.reserve(named.size());
  for (auto& [key, job] : named) jobs.push_back(std::move(job));
  return jobs;
}

}  // namespace rankwatch::inspect
