// Reads the variables in the output of `py-spy dump --json --locals`. Their values may be secrets,
// so only keys and hashes leave here.

#ifndef WATCHDOG_INSPECT_LOCALS_H_
#define WATCHDOG_INSPECT_LOCALS_H_

#include <sys/types.h>

#include <cstddef>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "proto/inspection.pb.h"

namespace rankwatch::inspect {

struct Locals {
  static Locals Of(std::string_view json);

  std::map<pid_t, size_t> hashes;  // Of each thread's frames, with their variables.
  std::vector<proto::Dictionary> dictionaries;
  std::optional<int> spawn_index;  // As torch.multiprocessing gave it to the process.
};

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_LOCALS_H_
