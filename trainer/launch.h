// How a process learns which rank it is, and finds the others.

#ifndef TRAINER_LAUNCH_H_
#define TRAINER_LAUNCH_H_

#include <nccl.h>

#include <filesystem>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"

namespace rankwatch::trainer {

struct Place {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  // Where rank 0 leaves NCCL's unique id: in the temporary folder for a job on one machine, and
  // otherwise in the working folder, which the machines must share.
  std::filesystem::path meeting_file;
};

// Returns nothing if this process was not started by torchrun, mpirun or srun.
absl::StatusOr<std::optional<Place>> PlaceFromLauncher();

// Runs `rank_main` in `size` processes, and returns the first status that is not zero. When one
// fails, or this process dies, the others are ended.
int StartRanks(int size, const std::function<int(const Place&)>& rank_main);

absl::StatusOr<ncclComm_t> Connect(const Place& place);

}  // namespace rankwatch::trainer

#endif  // TRAINER_LAUNCH_H_
