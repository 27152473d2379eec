#include "watchdog/run/out_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "watchdog/base/files.h"
#include "watchdog/report/files.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/previous.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

// The bytes of job.json that are locked.
enum Byte {
  kPresence,  // Shared by the agents. The first has it alone while it makes the folder ready.
  kContent,
  kHost,
  kReport,
};

constexpr absl::Duration kLockTime = absl::Seconds(20), kLockInterval = absl::Milliseconds(5);
constexpr size_t kMaxFileBytes = 16 << 10;

// On a file system with no locks, every lock is granted.
bool TryLock(const Descriptor& file, Byte byte, short type) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool IsLocked(const Descriptor& file, Byte byte) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// The holder may be frozen, so the wait is bounded.
absl::Status Lock(const Descriptor& file, Byte byte, short type, absl::Duration time = kLockTime) {
  for (absl::Duration pause = kLockInterval; !TryLock(file, byte, type); pause *= 1.25) {
    time -= pause;
    if (time < absl::ZeroDuration()) {
      return absl::DeadlineExceededError("another agent keeps job.json in --out locked");
    }
    absl::SleepFor(pause);
  }
  return absl::OkStatus();
}

// Does `work` with the byte locked.
absl::Status Locked(const Descriptor& file, Byte byte, short type,
                    absl::FunctionRef<absl::Status()> work) {
  absl::Status status = Lock(file, byte, type);
  if (status.ok()) status = work();
  TryLock(file, byte, F_UNLCK);
  return status;
}

absl::Status Read(const Descriptor& file, proto::JobFile& job) {
  std::string json(kMaxFileBytes, 0);
  json.resize(std::max<ssize_t>(0, pread(file.get(), json.data(), json.size(), 0)));
  job.Clear();
  // The job may since have written a file of its own over it.
  return kJobFile.Matches(json) && FromJson(json, job).ok()
             ? absl::OkStatus()
             : absl::DataLossError("job.json in --out cannot be read");
}

absl::Status Write(const Descriptor& file, const proto::JobFile& job) {
  const std::string json = ToJson(job);
  errno = ENOSPC;
  const bool written = pwrite(file.get(), json.data(), json.size(), 0) == std::ssize(json) &&
                       ftruncate(file.get(), std::ssize(json)) == 0;
  return written ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write job.json in --out");
}

absl::Status Create(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return absl::ErrnoToStatus(error.value(), "cannot write to " + folder.string());
}

absl::Status MakeReady(const fs::path& folder, const Descriptor& file, const proto::JobFile& job) {
  absl::Status status = MoveToPrevious(Earlier::kReportAndTraces, folder);
  if (status.ok()) status = Create(folder / "trace");
  return status.ok() ? Write(file, job) : status;
}

}  // namespace

absl::StatusOr<OutFolder> OutFolder::Enter(const fs::path& path, const proto::JobFile& job) {
  if (absl::Status status = Create(path); !status.ok()) return status;
  const absl::StatusOr<fs::path> name = kJobFile.PathIn(path);
  if (!name.ok()) return name.status();
  OutFolder folder(fs::absolute(path),
                   Descriptor(open(name->c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)));
  const Descriptor& file = folder.file_;
  if (!file.valid()) return absl::ErrnoToStatus(errno, "cannot write to " + path.string());

  absl::Status status;
  if (TryLock(file, kPresence, F_WRLCK)) {
    status = Locked(file, kContent, F_WRLCK, [&] { return MakeReady(path, file, job); });
  }
  if (status.ok()) status = Lock(file, kPresence, F_RDLCK);
  if (status.ok())
    status = Locked(file, kContent, F_RDLCK, [&] { return Read(file, folder.job_); });
  if (status.ok() && folder.job_.job() != job.job()) {
    status = absl::FailedPreconditionError(
        absl::StrCat(path.string(), " is in use by another run, ", folder.job_.job(),
                     " (the agents of one job need the same --job)"));
  }
  if (status.ok() && folder.job_.attempt() < job.attempt())
    status = folder.StartAttempt(job.attempt());
  if (!status.ok()) return status;
  return folder;
}

absl::StatusOr<proto::JobFile> OutFolder::Inspect(const fs::path& path, bool& live) {
  const fs::path name = kJobFile.PathIn(path).value_or(path / kJobFile.name);
  const Descriptor file(open(name.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "cannot read " + name.string());
  live = IsLocked(file, kPresence);
  proto::JobFile job;
  absl::Status status = Locked(file, kContent, F_RDLCK, [&] { return Read(file, job); });
  if (!status.ok()) return status;
  return job;
}

bool OutFolder::has_locks() const {
  struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = kPresence, .l_len = 1};
  return fcntl(file_.get(), F_OFD_SETLK, &lock) == 0;
}

absl::Status OutFolder::StartAttempt(uint32_t attempt) {
  return Locked(file_, kContent, F_WRLCK, [&] {
    absl::Status status = Read(file_, job_);
    if (!status.ok() || job_.attempt() >= attempt) return status;
    job_.set_attempt(attempt);
    return MakeReady(path_, file_, job_);
  });
}

absl::StatusOr<std::string> OutFolder::FindHost(absl::FunctionRef<std::string()> host) {
  // The lock on the content keeps a host that has not yet written its address from being seen.
  bool hosted = false;
  absl::Status status = Locked(file_, kContent, F_RDLCK, [&] {
    hosted = IsLocked(file_, kHost);
    return Read(file_, job_);
  });
  if (status.ok() && !hosted) {
    status = Locked(file_, kContent, F_WRLCK, [&] {
      absl::Status read = Read(file_, job_);
      if (!read.ok() || !TryLock(file_, kHost, F_WRLCK)) return read;
      job_.set_address(host());
      // The job runs while the coordinator starts, and may have written a file of its own here.
      proto::JobFile there;
      return Read(file_, there).ok() ? Write(file_, job_) : absl::OkStatus();
    });
  }
  if (!status.ok()) return status;
  return job_.address();
}

absl::Status OutFolder::WriteReport(const proto::Report& report) {
  const auto merit = [](const proto::Report& each) {
    const bool stops = HasError(each) && !each.findings(0).leaves_job_running();
    return std::tuple(each.attempt(), stops, each.job_time_ns());
  };
  // With no lock, an earlier report may replace a later one, which is better than none.
  Lock(file_, kReport, F_WRLCK, kLockTime / 10).IgnoreError();
  const absl::StatusOr<proto::Report> there = ReadReport(path_);
  const bool own = there.ok() && written_ == std::pair(there->attempt(), there->job_time_ns());
  absl::Status status;
  if (!there.ok() || own || merit(*there) <= merit(report)) {
    written_ = {report.attempt(), report.job_time_ns()};
    status = WriteReportFiles(report, path_);
  }
  TryLock(file_, kReport, F_UNLCK);
  return status;
}

}  // namespace rankwatch
