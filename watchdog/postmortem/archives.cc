#include "watchdog/postmortem/archives.h"

#include <archive.h>
#include <archive_entry.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"
#include "watchdog/base/files.h"
#include "watchdog/postmortem/input_file.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBlockBytes = 64 << 10, kTarMagicAt = 257;

fs::path Below(fs::path folder, const fs::path& name) {
  for (const fs::path& part : name.relative_path()) {
    if (part != ".." && part != ".") folder /= part;
  }
  return folder;
}

absl::Status Damaged(archive* reader) {
  const char* why = archive_error_string(reader);
  return absl::DataLossError(why != nullptr ? why : "it is damaged");
}

// `total` is how much the archive has given so far.
absl::Status CopyEntry(archive* reader, const fs::path& path, int64_t& total) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  std::string block(kBlockBytes, 0);
  for (la_ssize_t count = 0;
       file && (count = archive_read_data(reader, block.data(), block.size())) != 0;) {
    if (count < 0) return Damaged(reader);
    if (absl::Status status = CheckExpansion(archive_filter_bytes(reader, -1), total += count);
        !status.ok())
      return status;
    if (total > Unpacked::kMaxBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("it holds more than the limit of ", Unpacked::kMaxBytes >> 30, " GB"));
    }
    file.write(block.data(), count);
  }
  return file.flush() ? absl::OkStatus()
                      : absl::ErrnoToStatus(errno, "cannot unpack it in $TMPDIR");
}

absl::Status Unpack(const fs::path& path, const fs::path& folder) {
  const std::unique_ptr<archive, int (*)(archive*)> owner(archive_read_new(), archive_read_free);
  archive* reader = owner.get();
  for (const auto support : {archive_read_support_format_tar, archive_read_support_format_zip,
                             archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    support(reader);
  }
  if (archive_read_open_filename(reader, path.c_str(), kBlockBytes) != ARCHIVE_OK)
    return Damaged(reader);
  int64_t total = 0;
  for (int files = 0; files <= Unpacked::kMaxFiles; ++files) {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(reader, &entry);
    if (result == ARCHIVE_EOF) return absl::OkStatus();
    if (result < ARCHIVE_WARN) return Damaged(reader);
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) name = archive_entry_pathname_utf8(entry);
    if (name == nullptr) return absl::DataLossError("a file in it has a name that cannot be read");
    // macOS adds one of these beside each file.
    if (archive_entry_filetype(entry) != AE_IFREG ||
        fs::path(name).filename().string().starts_with("._"))
      continue;
    if (absl::Status status = CopyEntry(reader, Below(folder, name), total); !status.ok())
      return status;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("it holds more than the limit of ", Unpacked::kMaxFiles, " files"));
}

}  // namespace

bool Unpacked::IsArchive(std::string_view start) {
  constexpr std::string_view kMagics[] = {"PK\3\4", "BZh",
                                          "\xfd"
                                          "7zXZ",
                                          "\x28\xb5\x2f\xfd"};
  return absl::c_any_of(kMagics,
                        [&](std::string_view magic) { return start.starts_with(magic); }) ||
         (start.size() > kTarMagicAt && start.substr(kTarMagicAt).starts_with("ustar"));
}

Unpacked::~Unpacked() {
  std::error_code ignored;
  if (!root_.empty()) fs::remove_all(root_, ignored);
}

absl::StatusOr<fs::path> Unpacked::Add(const fs::path& path) {
  std::error_code error;
  if (root_.empty()) {
    std::string name = fs::temp_directory_path(error) / "rankwatch-XXXXXX";
    if (error || mkdtemp(name.data()) == nullptr) {
      return absl::ErrnoToStatus(error ? error.value() : errno,
                                 "cannot make a folder in $TMPDIR to unpack " + path.string());
    }
    root_ = name;
  }
  // A number in a path may be taken for a rank, so archives are told apart by letters.
  std::string letters = absl::StrCat(++archives_);
  for (char& digit : letters) digit += 'a' - '0';
  fs::path folder = fs::path(root_) / letters / path.filename();
  fs::create_directories(folder, error);
  const absl::Status status = Unpack(path, folder);
  if (status.ok()) return folder;
  return CannotUse(path, status);
}

std::string Unpacked::Shown(std::string_view text) const {
  std::string shown(text);
  if (!root_.empty())
    RE2::GlobalReplace(&shown, RE2(RE2::QuoteMeta(root_) + "/[a-z]+/", RE2::Latin1), "");
  return shown;
}

}  // namespace rankwatch
