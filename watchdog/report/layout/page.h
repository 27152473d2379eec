#ifndef WATCHDOG_REPORT_LAYOUT_PAGE_H_
#define WATCHDOG_REPORT_LAYOUT_PAGE_H_

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {

inline constexpr std::string_view kPlain, kBold = "1", kDim = "2", kRed = "1;31", kGreen = "1;32",
                                          kYellow = "1;33", kCyan = "36";

// Collects text, none of which can reach the terminal as a control sequence.
class Page {
 public:
  explicit Page(Colour colour) : colour_(colour) {}

  Page& Add(std::string_view text, std::string_view style = kPlain) {
    const bool styled = colour_ == Colour::kOn && !style.empty() && !text.empty();
    absl::StrAppend(&text_, styled ? absl::StrCat("\033[", style, "m") : "", Printable(text),
                    styled ? "\033[0m" : "");
    return *this;
  }
  Page& EndLine() {
    text_.erase(text_.find_last_not_of(' ') + 1).push_back('\n');
    return *this;
  }
  Page& EndParagraph() { return text_.ends_with("\n\n") ? *this : EndLine(); }

  const std::string& text() const { return text_; }

 private:
  Colour colour_;
  std::string text_;
};

// Says how many of `count` things were left out, if any were.
inline void AddMore(int count, int shown, std::string_view noun, Page& page) {
  if (count <= shown) return;
  page.Add(absl::StrCat("  and ", Count(count - shown, noun), ", which report.json lists"), kDim)
      .EndLine();
}

// A site's place, then its line of code and its way through a framework. `after` follows the place.
inline void AddSite(const proto::Site& site, const std::string& indent, std::string_view after,
                    Page& page) {
  if (SitePhrase(site).empty()) return;
  page.Add(indent).Add(SitePhrase(site), kCyan).Add(after);
  if (site.line() == 0) page.Add("  (build with -g to see the line)", kDim);
  page.EndLine();
  if (!site.code().empty()) page.Add(indent + "    ").Add(site.code()).EndLine();
  if (!site.via().empty()) page.Add(indent + "    ").Add("through " + site.via(), kDim).EndLine();
}

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_PAGE_H_
