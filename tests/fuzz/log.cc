// The input is a job's log.

#include <string_view>
#include <utility>

#include "tests/fuzz/outputs.h"
#include "tests/fuzz/target.h"
#include "watchdog/postmortem/log_report.h"
#include "watchdog/postmortem/logs/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view text(reinterpret_cast<const char*>(data), size);
  auto attempts = rankwatch::logs::ReadLog([&](char* buffer, size_t room) {
    const size_t count = text.copy(buffer, room);
    text.remove_prefix(count);
    return count;
  });
  if (!attempts.ok()) return 0;
  const auto report = rankwatch::ReportOnLogs(*std::move(attempts));
  if (report.ok()) rankwatch::fuzz::CheckOutputs(*report, {});
  return 0;
}
