#include "collectives/journal/snapshot.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace rankwatch::journal {
namespace {

// "running", or the call's number (-1 outside one), its six arguments if there is one, the stack
// pointer and the program counter.
struct SystemCallLine {
  SystemCallLine(pid_t pid, pid_t tid) {
    char path[64];
    std::snprintf(path, sizeof path, "/proc/%d/task/%d/syscall", pid, tid);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    if (read(fd, text, sizeof text - 1) < 0) text[0] = '\0';
    close(fd);
  }
  char text[256] = {};
};

}  // namespace

void CopyStack(const char* memory, ThreadSnapshot& snapshot) {
  snapshot.stack_bytes = 0;
  const int fd = open(memory, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  const auto top = static_cast<off_t>(snapshot.registers[ThreadSnapshot::kStackPointer]);
  snapshot.stack_bytes =
      std::max<ssize_t>(0, pread(fd, snapshot.stack, sizeof snapshot.stack, top));
  close(fd);
}

bool SnapshotBlocked(pid_t pid, ThreadSnapshot& snapshot) {
  snapshot.stack_bytes = 0;
  const SystemCallLine line(pid, snapshot.tid);
  char* rest = nullptr;
  snapshot.system_call = std::strtol(line.text, &rest, 10);
  if (rest == line.text) return false;
  for (uint64_t& argument : snapshot.arguments) {
    argument = snapshot.system_call < 0 ? 0 : std::strtoull(rest, &rest, 16);
  }
  snapshot.all_registers = 0;
  snapshot.registers[ThreadSnapshot::kStackPointer] = std::strtoull(rest, &rest, 16);
  snapshot.registers[ThreadSnapshot::kProgramCounter] = std::strtoull(rest, &rest, 16);

  char memory[32];
  std::snprintf(memory, sizeof memory, "/proc/%d/mem", pid);
  CopyStack(memory, snapshot);
  if (std::strcmp(line.text, SystemCallLine(pid, snapshot.tid).text) != 0) snapshot.stack_bytes = 0;
  return snapshot.stack_bytes > 0;
}

}  // namespace rankwatch::journal
