#include "watchdog/agent/sites.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "watchdog/base/printable.h"
#include "watchdog/stacks/symbols.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxCodeBytes = 200;
constexpr size_t kMaxSites = 32;

bool IsFile(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

std::string ReadLine(const std::string& path, int number) {
  std::ifstream file(path);
  std::string line;
  while (number-- > 0 && std::getline(file, line)) {
  }
  if (!file) return "";
  const std::string_view code = absl::StripAsciiWhitespace(line);
  return code.size() > kMaxCodeBytes ? "" : Printable(absl::StrReplaceAll(code, {{"\t", " "}}));
}

// Returns whether the site gained anything.
bool Resolve(proto::Site& site) {
  const std::string before = site.SerializeAsString();
  if (site.line() == 0 && IsFile(site.object())) Symbolise(site);
  if (site.code().empty() && IsFile(site.file())) site.set_code(ReadLine(site.file(), site.line()));
  if (site.function().find('(') != std::string::npos) site.set_function(ShortName(site.function()));
  return site.SerializeAsString() != before;
}

}  // namespace

std::vector<proto::Site> ResolveSites(const std::vector<proto::Site*>& sites) {
  std::map<uint64_t, proto::Site> resolved;
  std::vector<proto::Site> gained;
  for (proto::Site* site : sites) {
    const auto [entry, fresh] = resolved.emplace(site->id(), *site);
    if (fresh && resolved.size() <= kMaxSites && Resolve(entry->second))
      gained.push_back(entry->second);
    *site = entry->second;
  }
  return gained;
}

std::vector<proto::Site> ResolveSites(proto::Report& report) {
  std::vector<proto::Site*> sites;
  for (proto::Finding& finding : *report.mutable_findings()) {
    for (proto::Site* site : SitesOf(finding)) sites.push_back(site);
  }
  return ResolveSites(sites);
}

void AddOwnLines(proto::Stacks& stacks) {
  for (proto::ThreadStack& thread : *stacks.mutable_threads()) {
    // The source may be on the very file system that holds the thread.
    if (thread.activity() == proto::ThreadStack::UNINTERRUPTIBLE) return;
  }
  for (proto::ThreadStack& thread : *stacks.mutable_threads()) {
    const auto own = std::ranges::find_if_not(*thread.mutable_python(), InLibrary);
    if (own != thread.mutable_python()->end()) Resolve(*own);
  }
}

}  // namespace rankwatch
