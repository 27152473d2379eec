#ifndef WATCHDOG_DOCTOR_CHECKLIST_H_
#define WATCHDOG_DOCTOR_CHECKLIST_H_

#include <string_view>
#include <vector>

#include "proto/events.pb.h"
#include "watchdog/base/printable.h"

namespace rankwatch::doctor {

using Checks = std::vector<proto::Check>;

// Adds the results of one named check to a list.
class Checklist {
 public:
  Checklist(Checks& checks, std::string_view name) : checks_(checks), name_(name) {}

  void Ok(std::string_view summary) const { Add(proto::Check::OK, summary, ""); }
  void Warning(std::string_view summary, std::string_view fix) const {
    Add(proto::Check::WARNING, summary, fix);
  }
  void Error(std::string_view summary, std::string_view fix) const {
    Add(proto::Check::ERROR, summary, fix);
  }
  void NotChecked(std::string_view reason, std::string_view remedy = "") const {
    Add(proto::Check::NOT_CHECKED, reason, remedy);
  }

 private:
  static constexpr size_t kMaxBytes = 600;

  void Add(proto::Check::Outcome outcome, std::string_view summary, std::string_view fix) const {
    proto::Check& check = checks_.emplace_back();
    check.set_name(name_);
    check.set_outcome(outcome);
    check.set_summary(Printable(summary.substr(0, kMaxBytes)));
    check.set_fix(Printable(fix.substr(0, kMaxBytes)));
  }

  Checks& checks_;
  std::string_view name_;
};

}  // namespace rankwatch::doctor

#endif  // WATCHDOG_DOCTOR_CHECKLIST_H_
