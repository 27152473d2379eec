#include "watchdog/run/resources.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <cerrno>
#include <latch>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collectives/journal/format.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {
namespace {

constexpr int kThreads = 48, kDescriptors = 48;
constexpr size_t kJournalBytes = sizeof(journal::Header) + journal::kDefaultRingBytes;

absl::Status CheckThreads() {
  std::latch counted(1);
  std::vector<std::jthread> threads;
  absl::Status status;
  try {
    for (int i = 0; i < kThreads; ++i) threads.emplace_back([&] { counted.wait(); });
  } catch (const std::system_error&) {
    status = absl::ResourceExhaustedError("too few threads can be started (see `ulimit -u`)");
  }
  counted.count_down();
  return status;
}

absl::Status CheckDescriptors() {
  std::vector<Descriptor> descriptors;
  for (int i = 0; i < kDescriptors; ++i) {
    if (!descriptors.emplace_back(eventfd(0, EFD_CLOEXEC)).valid()) {
      return absl::ResourceExhaustedError("too few files can be opened (see `ulimit -n`)");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckResources() {
  if (rlimit limit = {}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < kJournalBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("a rank's journal takes ", kJournalBytes >> 10,
                                                     " KB, which is past the limit on a file's "
                                                     "size (see `ulimit -f`)"));
  }
  absl::Status status = CheckDescriptors();
  if (status.ok()) status = CheckThreads();
  return status;
}

}  // namespace rankwatch
