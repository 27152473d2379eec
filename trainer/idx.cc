#include "trainer/idx.h"

#include <arpa/inet.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace rankwatch::trainer {
namespace {

constexpr uint32_t kUnsignedBytes = 0x0800;
constexpr uint64_t kMaxBytes = uint64_t{1} << 30;
constexpr size_t kChunkBytes = size_t{1} << 20;

}  // namespace

absl::StatusOr<IdxArray> ReadIdx(const std::filesystem::path& path, int dimensions) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  const auto gzip_failed = [&] {
    int code = Z_OK;
    gzerror(file.get(), &code);
    return code != Z_OK;
  };
  const auto damaged = [&](const auto&... why) {
    int code = Z_OK;
    // zlib's message starts with the path.
    return absl::InvalidArgumentError(gzip_failed() ? gzerror(file.get(), &code)
                                                    : absl::StrCat(path.string(), " ", why...));
  };

  std::vector<uint32_t> header(1 + dimensions);
  const size_t words = gzfread(header.data(), sizeof(uint32_t), header.size(), file.get());
  for (uint32_t& word : header) word = ntohl(word);
  if (words < header.size() || header[0] != (kUnsignedBytes | dimensions)) {
    return damaged("is not an IDX file of ", dimensions == 1 ? "labels" : "images");
  }
  IdxArray array = {{header.begin() + 1, header.end()}};
  uint64_t bytes = 1;
  for (const uint32_t extent : array.shape) bytes = std::min(bytes * extent, kMaxBytes + 1);
  if (bytes == 0 || bytes > kMaxBytes) {
    return damaged("has the shape ", absl::StrJoin(array.shape, " x "), ", which is ",
                   bytes == 0 ? "empty" : "over the limit of 1 GiB");
  }

  // The header may lie, so memory grows only as data arrives.
  while (array.bytes.size() < bytes) {
    const size_t have = array.bytes.size(), chunk = std::min(bytes - have, kChunkBytes);
    array.bytes.resize(have + chunk);
    const size_t got = gzfread(&array.bytes[have], 1, chunk, file.get());
    if (got < chunk)
      return damaged("is cut short: it has ", have + got, " of ", bytes, " bytes of data");
  }
  // Reading to the end is also what checks a gzip file's checksum.
  if (gzgetc(file.get()) != -1 || gzip_failed())
    return damaged("has more data than its header says");
  return array;
}

}  // namespace rankwatch::trainer
