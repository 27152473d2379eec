#include "watchdog/postmortem/agent_trace.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "watchdog/base/files.h"
#include "watchdog/postmortem/input_file.h"
#include "watchdog/trace/format.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

// The path of the trace's first segment without its extension, and this segment's number.
std::pair<fs::path, int> SegmentOf(const fs::path& file) {
  const std::string name = file.filename();
  const fs::path stem = file.parent_path() / name.substr(0, name.rfind(trace::kExtension));
  const std::string ending = stem.extension();
  int number = 0;
  const bool numbered = !ending.empty() && absl::SimpleAtoi(ending.substr(1), &number);
  return numbered ? std::pair(fs::path(stem).replace_extension(), number) : std::pair(stem, 1);
}

}  // namespace

absl::StatusOr<std::deque<AgentTrace>> AgentTrace::Open(const std::vector<fs::path>& files,
                                                        std::vector<std::string>& unreadable) {
  std::multimap<std::pair<fs::path, int>, fs::path> segments;
  for (const fs::path& file : files) segments.emplace(SegmentOf(file), file);
  std::deque<AgentTrace> agent_traces;
  const fs::path* series = nullptr;
  for (const auto& [segment, path] : segments) {
    const absl::StatusOr<InputFile> file = InputFile::Open(path);
    if (!file.ok()) return file.status();
    if (series == nullptr || *series != segment.first) agent_traces.emplace_back().path_ = path;
    series = &segment.first;
    auto reader = trace::Reader::Open(
        [file = *file, count = agent_traces.back().bytes_read_](char* buffer, size_t bytes) {
          const size_t read = file(buffer, bytes);
          *count += read;
          return read;
        });
    if (reader.ok()) {
      agent_traces.back().readers_.push_back(*std::move(reader));
    } else if (absl::IsUnimplemented(reader.status()) || files.size() == 1) {
      return CannotUse(path, absl::InvalidArgumentError(reader.status().message()));
    } else {
      unreadable.push_back(path.filename());
    }
  }
  for (AgentTrace& agent_trace : agent_traces) agent_trace.Peek();
  std::erase_if(agent_traces, [](const AgentTrace& agent_trace) {
    return agent_trace.ahead_.empty() && !agent_trace.hello_;
  });
  return agent_traces;
}

bool AgentTrace::Read() {
  for (const size_t had = ahead_.size(); ahead_.size() == had;) {
    if (readers_.empty()) return false;
    trace::Reader& reader = readers_.front();
    const size_t damaged = reader.damaged_bytes();
    std::optional<proto::AgentMessage> message = reader.Next();
    damaged_bytes_ += reader.damaged_bytes() - damaged;
    in_doubt_ |= reader.damaged_bytes() > damaged || !message;
    if (!message) {
      readers_.pop_front();
      // In version 1 an agent had no id, and no batch said that it was the last.
      if (readers_.empty() && hello_ && hello_->agent() == 0)
        ahead_.emplace_back().batch.set_last(true);
    } else if (message->has_batch()) {
      Take(std::move(*message->mutable_batch()));
    } else if (message->has_hello()) {
      if (!hello_) hello_ = message->hello();
      if (message->hello().run() != 0) runs_.insert(message->hello().run());
    }
  }
  return true;
}

// A batch with events has the next number, and a heartbeat or a summary has the last one's.
void AgentTrace::Take(proto::Batch batch) {
  const uint64_t number = batch.number();
  const bool own_number = !batch.summary() && (!batch.events().empty() || batch.last());
  if (batch.summary() && number_ == 0) {
    starts_late_ = true;
    in_doubt_ = false;
  } else if (batch.summary() && (number <= number_ || in_doubt_)) {
    // Its joins would come a second time.
    batch.clear_events();
    batch.set_summary(false);
  }
  bool gap = false;
  if (number != 0) gap = std::exchange(in_doubt_, false) && number > number_ + own_number;
  number_ = std::max(number_, number);
  if (batch.events().empty() && !batch.last()) batch.clear_number();
  ahead_.push_back({std::move(batch), gap});
}

bool AgentTrace::GoesOn(uint64_t job_time_ns) {
  const auto later = [&] {
    return !ahead_.empty() &&
           (ahead_.back().batch.job_time_ns() > job_time_ns || ahead_.back().batch.last());
  };
  while (!later()) {
    if (!Read()) return false;
  }
  return true;
}

}  // namespace rankwatch
