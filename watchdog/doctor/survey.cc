#include "watchdog/doctor/survey.h"

#include <unistd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/base/child.h"

namespace rankwatch::doctor {
namespace {

// A first import from a network file system is slow.
constexpr absl::Duration kImportTime = absl::Minutes(2);

// It answers as the probe does. Nothing here starts CUDA.
constexpr char kAskTorch[] = R"(
def tell(name, value):
    print("\nrankwatch-probe", name, value)
try:
    import torch
    tell("version", torch.__version__)
    if torch.version.cuda:
        major, minor = torch.version.cuda.split(".")[:2]
        tell("cuda", 1000 * int(major) + 10 * int(minor))
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        major, minor, patch = torch.cuda.nccl.version()[:3]
        tell("nccl", 10000 * major + 100 * minor + patch)
    for line in open("/proc/self/maps", errors="replace"):
        if "/libnccl.so" in line:
            tell("library", line[line.index("/"):-1])
except Exception as error:
    tell("absent" if getattr(error, "name", "") == "torch" else "error", repr(error))
)";

}  // namespace

Answers Answers::Of(const std::vector<std::string>& command, absl::Duration limit) {
  Answers answers;
  const absl::StatusOr<std::string> output = OutputOf(command, environ, limit);
  answers.status_ = output.status();
  for (std::string_view line : absl::StrSplit(output.value_or(""), '\n')) {
    if (!absl::ConsumePrefix(&line, "rankwatch-probe ")) continue;
    answers.values_.insert(
        std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(' ', 1))));
  }
  if (answers.values_.contains("error"))
    answers.status_ = absl::UnknownError(answers.Text("error"));
  return answers;
}

std::vector<std::string> Answers::All(const std::string& name) const {
  std::vector<std::string> all;
  for (auto [at, end] = values_.equal_range(name); at != end; ++at) all.push_back(at->second);
  return all;
}

std::string Answers::Text(const std::string& name) const {
  return values_.contains(name) ? values_.lower_bound(name)->second : "";
}

int Answers::Number(const std::string& name) const {
  int number = 0;
  return absl::SimpleAtoi(Text(name), &number) ? number : 0;
}

Survey Survey::Take(const Tools& tools) {
  Survey survey;
  survey.torch = Answers::Of({tools.python, "-c", kAskTorch}, kImportTime);
  survey.nccl_library = survey.torch.Text("library");
  if (survey.nccl_library.empty()) survey.nccl_library = "libnccl.so.2";
  survey.probe = Answers::Of({tools.probe, survey.nccl_library}, tools.deadline);
  return survey;
}

}  // namespace rankwatch::doctor
