#include "watchdog/base/printable.h"

#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace rankwatch {

std::string Printable(std::string_view text) {
  const bool utf8 = utf8_range::IsStructurallyValid(text);
  // U+0080 to U+009F, which some terminals obey.
  const auto starts_c1 = [&](size_t i) {
    return text[i] == '\xc2' && i + 1 < text.size() && static_cast<uint8_t>(text[i + 1]) < 0xa0;
  };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    const bool control = byte < 0x20 || byte == 0x7f || starts_c1(i) || (i > 0 && starts_c1(i - 1));
    if (control || (byte >= 0x80 && !utf8)) {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace rankwatch
