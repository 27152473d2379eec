#include "watchdog/base/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxOutputBytes = size_t{4} << 20;

}  // namespace

absl::StatusOr<pid_t> StartChild(const std::vector<std::string>& words, char* const* variables,
                                 int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    if (output >= 0) posix_spawn_file_actions_adddup2(&actions, output, fd);
  }
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = const_cast<char*>(words[i].c_str());
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), variables);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + words[0]);
  return child;
}

absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& words, char* const* variables,
                                     absl::Duration limit) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot run " + words[0]);
  const absl::StatusOr<pid_t> child = StartChild(words, variables, ends[1]);
  close(ends[1]);

  std::string output;
  bool ended = !child.ok();
  const absl::Time deadline = absl::Now() + limit;
  for (pollfd ready = {ends[0], POLLIN}; !ended && absl::Now() < deadline;) {
    char bytes[4096];
    if (poll(&ready, 1, 100) <= 0) continue;
    const ssize_t count = read(ends[0], bytes, sizeof bytes);
    ended = count <= 0;
    if (!ended && output.size() < kMaxOutputBytes) output.append(bytes, count);
  }
  close(ends[0]);
  if (!child.ok()) return child.status();
  if (ended) return output;
  kill(*child, SIGKILL);
  return absl::DeadlineExceededError(absl::StrCat("no answer in ", absl::FormatDuration(limit)));
}

}  // namespace rankwatch
