#include "watchdog/postmortem/dump_files.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "watchdog/base/files.h"
#include "watchdog/postmortem/input_file.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMaxThreads = 4;

// Equal for the dumps of one job.
std::string Pattern(const fs::path& path) {
  std::string name(absl::StripSuffix(path.filename().string(), ".gz"));
  std::erase_if(name, absl::ascii_isdigit);
  return name;
}

absl::Status TooLarge() {
  return absl::ResourceExhaustedError(
      absl::StrCat("it is larger than the limit of ", DumpFiles::kMaxBytes >> 20, " MB"));
}

absl::StatusOr<flight::Dump> ReadOne(const fs::path& path, std::string& bytes,
                                     flight::Scratch& scratch) try {
  std::error_code error;
  if (fs::file_size(path, error) > DumpFiles::kMaxBytes && !error) return TooLarge();
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return absl::DataLossError("it cannot be opened");
  bytes.clear();
  file->ReadUpTo(DumpFiles::kMaxBytes, bytes);
  if (!file->status().ok()) return file->status();
  if (char more = 0; (*file)(&more, 1) > 0) return TooLarge();
  absl::StatusOr<flight::Dump> dump = flight::ParseDump(bytes, scratch);
  if (dump.ok()) dump->file = path;
  return dump;
} catch (const std::bad_alloc&) {
  bytes = std::string();
  bytes.shrink_to_fit();
  scratch = {};
  return absl::ResourceExhaustedError("it needs more memory than there is");
}

std::vector<absl::StatusOr<flight::Dump>> ReadAll(const std::vector<fs::path>& paths,
                                                  const Progress& progress) {
  std::vector<absl::StatusOr<flight::Dump>> results(paths.size());
  std::atomic<size_t> next = 0;
  const auto work = [&](bool tells) {
    std::string bytes;
    flight::Scratch scratch;
    for (size_t i = next++; i < paths.size(); i = next++) {
      if (tells) progress("reading dumps", i, paths.size());
      results[i] = ReadOne(paths[i], bytes, scratch);
    }
  };
  {
    std::vector<std::jthread> helpers;
    const size_t threads =
        std::min<size_t>({std::thread::hardware_concurrency(), kMaxThreads, paths.size() / 8});
    while (helpers.size() + 1 < threads) helpers.emplace_back(work, false);
    work(true);
  }
  return results;
}

absl::Status WhyNotRead(const fs::path& path) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return absl::NotFoundError("it cannot be opened");
  if (char first = 0; (*file)(&first, 1) == 0) return absl::NotFoundError("it is empty");
  return absl::NotFoundError("it is not a rankwatch trace, a Flight Recorder dump or a log");
}

}  // namespace

absl::StatusOr<DumpFiles> DumpFiles::Read(const Inputs& inputs, const Progress& progress) {
  DumpFiles files;
  std::set<std::string> patterns;
  std::vector<std::pair<fs::path, absl::Status>> failures;
  std::vector<absl::StatusOr<flight::Dump>> results = ReadAll(inputs.dumps, progress);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].ok()) {
      patterns.insert(Pattern(inputs.dumps[i]));
      files.dumps.push_back(*std::move(results[i]));
    } else {
      failures.emplace_back(inputs.dumps[i], results[i].status());
    }
  }
  for (const fs::path& path : inputs.others) failures.emplace_back(path, WhyNotRead(path));
  for (const auto& [path, why] : failures) {
    const bool harmless = absl::IsNotFound(why) || absl::IsDataLoss(why);
    if (files.dumps.empty() ? !absl::IsNotFound(why) || failures.size() == 1
                            : !harmless && patterns.contains(Pattern(path))) {
      return CannotUse(path, why);
    }
    if (patterns.contains(Pattern(path))) {
      files.problems.push_back(absl::StrCat(path.filename().string(), " (", why.message(), ")"));
    }
  }
  if (files.dumps.empty()) {
    return absl::NotFoundError(
        absl::StrCat("found no trace (.rwtrace), Flight Recorder dump or log among ",
                     failures.size(), " files"));
  }
  return files;
}

}  // namespace rankwatch
