#include "trainer/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <set>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "rankwatch/communicator.h"
#include "trainer/options.h"
#include "trainer/whole_file.h"

namespace rankwatch::trainer {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

constexpr seconds kMeetingTime(120);

struct Launcher {
  const char *rank, *size, *local_rank, *local_size;
};

// An inner launcher comes first: torchrun is often started by srun.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};

// Together these tell one launch from another.
constexpr const char* kJobVariables[] = {
    "MASTER_ADDR",  "MASTER_PORT",   "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
    "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE",      "OMPI_MCA_ess_base_jobid"};

// Reads the leading number: Slurm writes "4(x2)" for four tasks on each of two machines.
int Number(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  char* end = nullptr;
  const long number = text != nullptr ? std::strtol(text, &end, 10) : 0;
  return text == nullptr || end == text ? otherwise : static_cast<int>(number);
}

fs::path MeetingFile(const std::string& job, bool one_machine) {
  std::error_code error;
  return (one_machine ? fs::temp_directory_path(error) : ".") /
         absl::StrCat(".rankwatch-train-", getuid(), "-", absl::Hex(std::hash<std::string>()(job)));
}

absl::StatusOr<ncclUniqueId> AwaitId(const fs::path& path) {
  // A file from before that is left over from a launch that failed.
  const auto start = fs::file_time_type::clock::now();
  while (fs::file_time_type::clock::now() < start + kMeetingTime) {
    ncclUniqueId id;
    std::error_code error;
    if (fs::last_write_time(path, error) > start - kMeetingTime &&
        std::ifstream(path, std::ios::binary).read(id.internal, sizeof id.internal)) {
      return id;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return absl::DeadlineExceededError(absl::StrCat("rank 0 did not write ", path.string(),
                                                  "; on several machines, run in a shared folder"));
}

}  // namespace

absl::StatusOr<std::optional<Place>> PlaceFromLauncher() {
  for (const Launcher& launcher : kLaunchers) {
    if (std::getenv(launcher.rank) == nullptr || std::getenv(launcher.size) == nullptr) continue;
    Place place = {Number(launcher.rank, -1), Number(launcher.size, 0)};
    if (place.rank < 0 || place.rank >= place.size) {
      return absl::InvalidArgumentError(
          absl::StrCat(launcher.rank, " must be a number from 0 to below ", launcher.size));
    }
    place.local_rank = Number(launcher.local_rank, place.rank);
    place.local_size = Number(launcher.local_size, place.size);
    std::string job;
    for (const char* variable : kJobVariables) {
      if (const char* value = std::getenv(variable)) absl::StrAppend(&job, variable, value);
    }
    const bool one_machine = place.local_size == place.size;
    if (job.empty() && one_machine) job = absl::StrCat(getppid());
    place.meeting_file = MeetingFile(job, one_machine);
    return place;
  }
  return std::nullopt;
}

int StartRanks(int size, const std::function<int(const Place&)>& rank_main) {
  if (size == 1) return rank_main({});
  const pid_t parent = getpid();
  const fs::path meeting_file =
      MeetingFile(absl::StrCat(parent, "-", std::random_device()()), /*one_machine=*/true);
  std::set<pid_t> children;
  int result = 0;
  for (int rank = 0; rank < size && result == 0; ++rank) {
    const pid_t pid = fork();
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::exit(getppid() == parent ? rank_main({rank, size, rank, size, meeting_file}) : 1);
    }
    if (pid > 0) children.insert(pid);
    if (pid < 0) {
      Complain(absl::StrCat("cannot start a rank: ", std::strerror(errno)));
      result = 1;
    }
  }
  while (!children.empty()) {
    if (result != 0) {
      for (const pid_t child : children) kill(child, SIGKILL);
    }
    int status = 0;
    const pid_t ended = wait(&status);
    if (ended < 0 && errno != EINTR) break;
    if (children.erase(ended) == 1 && result == 0) {
      result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
  unlink(meeting_file.c_str());
  return result;
}

absl::StatusOr<ncclComm_t> Connect(const Place& place) {
  absl::StatusOr<ncclUniqueId> id = place.rank == 0 ? ncclUniqueId() : AwaitId(place.meeting_file);
  absl::Status status = id.status();
  const bool hosts = place.rank == 0 && place.size > 1;
  if (place.rank == 0) status = ToStatus(ncclGetUniqueId(&*id));
  if (hosts && status.ok()) {
    status = WriteWholeFile(place.meeting_file, {id->internal, sizeof id->internal});
  }
  ncclComm_t comm = nullptr;
  if (status.ok()) status = ToStatus(ncclCommInitRank(&comm, place.size, *id, place.rank));
  if (hosts) unlink(place.meeting_file.c_str());
  return status.ok() ? absl::StatusOr<ncclComm_t>(comm) : status;
}

}  // namespace rankwatch::trainer
