#include "watchdog/postmortem/logs/lines.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rankwatch::logs {
namespace {

constexpr size_t kChunkBytes = 256 << 10;

size_t AppendChunk(const Bytes& bytes, std::string& text) {
  const size_t had = text.size();
  text.resize(had + kChunkBytes);
  text.resize(had + bytes(&text[had], kChunkBytes));
  return text.size() - had;
}

// `start` has been read from `bytes` already.
Bytes FromUtf16(const Bytes& bytes, std::string start) {
  const std::shared_ptr<void> converter(iconv_open("UTF-8//IGNORE", "UTF-16"), iconv_close);
  return [=, pending = std::move(start)](char* buffer, size_t size) mutable {
    if (pending.size() < kChunkBytes) AppendChunk(bytes, pending);
    char* in = pending.data();
    size_t left = pending.size(), room = size;
    iconv(static_cast<iconv_t>(converter.get()), &in, &left, &buffer, &room);
    pending.erase(0, pending.size() - left);
    return size - room;
  };
}

bool EndsLine(char byte) { return byte == '\n' || byte == '\r'; }

size_t StartOfLine(std::string_view text, size_t at) {
  return std::find_if(text.rend() - at, text.rend(), EndsLine).base() - text.begin();
}

}  // namespace

absl::Status ForEachLine(Bytes bytes, const RE2& telling,
                         absl::FunctionRef<bool(std::string_view)> take) {
  std::string text;
  bool more = AppendChunk(bytes, text) > 0, wants_next = false;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    bytes = FromUtf16(bytes, std::exchange(text, ""));
  }
  for (size_t unended = 0; more;) {
    more = AppendChunk(bytes, text) > 0;
    if (!more) text += '\n';
    const std::string_view fresh = std::string_view(text).substr(unended);
    const size_t ended = StartOfLine(fresh, fresh.size());
    std::string_view lines(text.data(), ended == 0 ? 0 : unended + ended), match;
    const size_t whole = lines.size();
    while (!lines.empty()) {
      if (!wants_next) {
        if (!telling.Match(lines, 0, lines.size(), RE2::UNANCHORED, &match, 1)) break;
        lines.remove_prefix(StartOfLine(lines, match.data() - lines.data()));
      }
      const size_t length = std::ranges::find_if(lines, EndsLine) - lines.begin();
      if (length > 0) wants_next = take(lines.substr(0, length));
      lines.remove_prefix(length + 1);
    }
    unended = text.erase(0, whole).size();
    if (unended > kMaxLineBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "it has a line that is longer than the limit of ", kMaxLineBytes >> 20, " MB"));
    }
  }
  return absl::OkStatus();
}

}  // namespace rankwatch::logs
