// Asks child processes, which can be killed, what is installed and which GPUs there are.

#ifndef WATCHDOG_DOCTOR_SURVEY_H_
#define WATCHDOG_DOCTOR_SURVEY_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace rankwatch::doctor {

struct Tools {
  std::string python;
  std::string probe;        // The program of probe.cc.
  absl::Duration deadline;  // For each run of the probe.
};

// What a child has told, by name.
class Answers {
 public:
  static Answers Of(const std::vector<std::string>& command, absl::Duration limit);

  // Why it did not get to its end.
  const absl::Status& status() const { return status_; }

  std::vector<std::string> All(const std::string& name) const;

  // Empty, or zero, if it was not told.
  std::string Text(const std::string& name) const;
  int Number(const std::string& name) const;

 private:
  absl::Status status_;
  std::multimap<std::string, std::string> values_;
};

struct Survey {
  static Survey Take(const Tools& tools);

  Answers torch;
  std::string nccl_library;  // PyTorch's, or else the loader's choice.
  Answers probe;
};

}  // namespace rankwatch::doctor

#endif  // WATCHDOG_DOCTOR_SURVEY_H_
