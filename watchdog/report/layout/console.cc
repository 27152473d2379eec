#include "watchdog/report/layout/console.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

bool IsTerminal(int fd) {
  const char* term = std::getenv("TERM");
  return isatty(fd) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

// One write, so that the job's output does not land in the middle. A progress bar on the cursor's
// line is wiped, and draws itself again below.
void Write(std::string_view text) {
  const std::string bytes = absl::StrCat(IsTerminal(STDERR_FILENO) ? "\r\033[K" : "", text);
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
}

}  // namespace

void Say(std::string_view message) { Write(absl::StrCat("rankwatch: ", Printable(message), "\n")); }

int Refuse(std::string_view message) {
  Say(absl::StrCat("error: ", message));
  return kWrongUsage;
}

void Show(const proto::Finding& finding) {
  Write(absl::StrCat("\n", RenderFinding(finding, ColourFor(STDERR_FILENO)), "\n"));
}

void ResetTerminal() {
  if (IsTerminal(STDERR_FILENO)) std::fputs("\033[0m\033[?25h\n", stderr);
}

Colour ColourFor(int fd) {
  const char* no_colour = std::getenv("NO_COLOR");
  return IsTerminal(fd) && (no_colour == nullptr || *no_colour == 0) ? Colour::kOn : Colour::kOff;
}

}  // namespace rankwatch
