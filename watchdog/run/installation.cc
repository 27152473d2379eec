#include "watchdog/run/installation.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace rankwatch {

std::filesystem::path Prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

absl::StatusOr<std::map<std::string, std::string>> PreloadEnvironment() {
  const std::filesystem::path library = Prefix() / "lib" / "librankwatch.so";
  if (!std::filesystem::exists(library)) {
    return absl::NotFoundError(library.string() + " is missing; install rankwatch again");
  }
  if (library.string().find(':') != std::string::npos) {
    return absl::FailedPreconditionError("the loader cannot take a path with a colon; move " +
                                         Prefix().string());
  }

  std::map<std::string, std::string> variables;
  enum End { kFirst, kLast };
  const auto add = [&](const char* name, const std::string& item, End place) {
    const char* old = std::getenv(name);
    variables[name] = old == nullptr || *old == 0 ? item
                      : place == kFirst           ? absl::StrCat(item, ":", old)
                                                  : absl::StrCat(old, ":", item);
  };
  // First, so that a preloaded NCCL is wrapped too. LD_PRELOAD is split at spaces.
  if (library.string().find(' ') == std::string::npos) {
    add("LD_PRELOAD", library, kFirst);
  } else {
    add("LD_PRELOAD", library.filename(), kFirst);
    add("LD_LIBRARY_PATH", library.parent_path(), kLast);
  }
  add("PYTHONPATH", Prefix() / "lib/rankwatch/python", kFirst);
  variables["PYTHONPATH"].insert(0, (Prefix() / "lib/rankwatch/python-boot:").string());
  // AddressSanitizer would refuse to start behind a preloaded library.
  add("ASAN_OPTIONS", "verify_asan_link_order=0", kFirst);
  return variables;
}

}  // namespace rankwatch
