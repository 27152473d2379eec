#include "trainer/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"

namespace rankwatch::trainer {

Progress::Progress(int64_t steps, int64_t interval)
    : steps_(steps),
      terminal_(isatty(STDOUT_FILENO) != 0),
      interval_(interval > 0 ? interval
                             : std::clamp<int64_t>(steps / 20, 1, terminal_ ? 50 : 1000)) {}

void Progress::Add(int64_t step, const KeyedMeans& means) {
  for (const auto& [key, mean] : means) {
    Weighted& sum = sums_.try_emplace(key, 0, 0).first->second;
    sum.value += mean;
    ++sum.weight;
  }
  const int64_t done = step + 1;
  if (step > 0 && done % interval_ != 0 && done < steps_) return;

  std::string line = absl::StrFormat("step %d/%d", done, steps_);
  for (const auto& [key, sum] : sums_)
    absl::StrAppendFormat(&line, " %s %.3f", key, sum.value / sum.weight);
  sums_.clear();
  const bool redrawn = terminal_ && done < steps_;
  std::printf("%s%s%s", terminal_ ? "\r\033[K" : "", line.c_str(), redrawn ? "" : "\n");
  std::fflush(stdout);
}

}  // namespace rankwatch::trainer
