#include "watchdog/postmortem/logs/tracebacks.h"

#include <algorithm>

#include "watchdog/wire/sites.h"

namespace rankwatch::logs {
namespace {

// A traceback that has had no line for this long was cut off.
constexpr uint64_t kLinesToWait = 500;
constexpr size_t kMaxOpen = 4096;

// A rank's later traceback replaces its earlier one, unless that says more.
void Keep(Traceback traceback, bool chained, std::optional<Traceback>& kept) {
  const bool stays = kept && (chained ? kept->from_backend || traceback.from_backend
                                      : kept->fate != Traceback::kPrinted);
  if (stays) {
    kept->fate = std::max(kept->fate, traceback.fate);
    return;
  }
  if (kept && chained) {
    traceback.fate = std::max(kept->fate, traceback.fate);
    traceback.order = kept->order;
    if (traceback.site.line() == 0) traceback.site = kept->site;
  }
  kept = std::move(traceback);
}

}  // namespace

bool Tracebacks::Starts(std::string_view line) {
  return line.ends_with("Traceback (most recent call last):");
}

bool Tracebacks::Chains(std::string_view line) {
  return line.starts_with("During handling of the above exception") ||
         line.starts_with("The above exception was") || line.starts_with("Original Traceback");
}

void Tracebacks::Take(const Message& message, std::optional<int> named, Attempt& attempt) {
  static const Pattern kAside(R"(Exception in thread |Exception ignored|--- Logging error)"),
      kSpawned(R"(-- Process (\d{1,5}) terminated with the following error)"),
      kError(
          R"((?:\w+\.)*[A-Z]\w*(?:Error|Exception|Interrupt|Exit|Iteration)(?::.*)?|Exception(?::.*)?)"),
      kAnyName(R"((?:\w+\.)*[A-Z]\w*(?::.*)?)");
  if (++lines_ % kLinesToWait == 0) {
    std::erase_if(
        open_, [&](const auto& entry) { return entry.second.last_line + kLinesToWait < lines_; });
  }
  const std::pair key(message.writer.rank, message.writer.labels);
  if (open_.size() >= kMaxOpen && !open_.contains(key)) return;
  const auto entry = [&]() -> Open& {
    Open& open = open_[key];
    open.last_line = lines_;
    return open;
  };
  const std::string_view text = message.text;
  const bool starts = Starts(text);
  // PyTorch's excepthook puts a space after its label.
  const bool hooked = message.writer.rank && message.indent > 0;
  int spawned = 0;
  if (Chains(text)) {
    entry().chained = true;
  } else if (RE2::PartialMatch(text, kAside)) {
    entry().harmless = true;
  } else if (RE2::PartialMatch(text, kSpawned, &spawned)) {
    entry().traceback.writer.rank = spawned;
    entry().traceback.fate = Traceback::kUncaught;
  } else if (starts && named && text.starts_with("traceback")) {
    entry().traceback.writer.rank = named;
    entry().traceback.fate = Traceback::kUncaught;
  } else if (text.starts_with("Error in training function:")) {
    entry().traceback.fate = Traceback::kUncaught;
  } else if (text.starts_with("... (Output truncated. See") && open_.contains(key)) {
    entry().traceback.site.Clear();  // The user's innermost line may be in what Ray cut out.
  }
  if (starts) {
    if (hooked && !entry().harmless) entry().traceback.fate = Traceback::kUncaught;
    return Start(message, entry());
  }

  const bool begun = open_.contains(key) && open_[key].writers > 0;
  if (!begun) {
    // The log may start in the middle of one.
    const auto log = attempt.ranks.find(message.writer.rank.value_or(-1));
    const bool has_one = log != attempt.ranks.end() && log->second.traceback;
    if (!hooked || has_one || (!text.starts_with("File \"") && !RE2::FullMatch(text, kError)))
      return;
    Start(message, entry());
    entry().has_frames = true;
    entry().traceback.fate = Traceback::kAtTop;
  }
  Open& open = open_[key];
  if (TakeFrame(message, open)) {
    open.last_line = lines_;
  } else if (RE2::FullMatch(text, kError) ||
             (hooked && message.indent == 1 && RE2::FullMatch(text, kAnyName))) {
    Finish(text, open, attempt);
    if (--open.writers == 0) open_.erase(key);
  }
}

void Tracebacks::Start(const Message& message, Open& open) {
  const std::optional<int> named = open.traceback.writer.rank;
  open.traceback.writer = message.writer;
  if (named) open.traceback.writer.rank = named;
  open.mixed = !message.writer.rank && open.writers > 0;
  open.writers = open.mixed ? open.writers + 1 : 1;
  open.has_frames = false;
}

bool Tracebacks::TakeFrame(const Message& message, Open& open) {
  static const Pattern kFrame(R"re(File "(.+)", line (\d{1,8}), in (.+))re"),
      kTop(R"(<module>|_run_module_as_main|_bootstrap)");
  std::string_view file, function;
  int line = 0;
  if (!RE2::FullMatch(message.text, kFrame, &file, &line, &function)) {
    const bool is_code = std::exchange(open.code_follows, false) && message.indent >= 4;
    if (is_code && open.code_wanted) open.traceback.site.set_code(Quoted(message.text));
    return is_code;
  }
  if (!std::exchange(open.has_frames, true) && RE2::FullMatch(function, kTop)) {
    open.traceback.fate = std::max(open.traceback.fate, Traceback::kAtTop);
  }
  proto::Site frame;
  frame.set_file(Quoted(file));
  frame.set_line(line);
  frame.set_function(Quoted(function));
  open.code_follows = true;
  open.code_wanted = !InLibrary(frame);
  if (open.code_wanted) open.traceback.site = frame;
  return true;
}

void Tracebacks::Finish(std::string_view exception, const Open& open, Attempt& attempt) {
  static const Pattern kOfLauncher(
      R"(^[\w.]*(ChildFailedError|SignalException|ProcessRaisedException|ProcessExitedException|WorkerGroupError|Rendezvous\w+|KeyboardInterrupt)\b|)"
      R"(^subprocess.CalledProcessError.*(torchrun|torch.distributed|deepspeed))"),
      kOfBackend(
          R"(^[\w.]*Dist(Backend|Network|Store)Error|gloo/transport|NCCL (error|communicator was aborted)|)"
          R"(^RuntimeError.*(Connection (closed|reset) by peer|monitoredBarrier|Watchdog caught|Socket Timeout))"),
      kTimedOut(
          R"((?:Timed out waiting|wait timeout after|timed out after) (\d{1,12}) ?ms|Socket Timeout)");
  if (open.harmless || RE2::PartialMatch(exception, kOfLauncher)) return;
  Traceback traceback = open.traceback;
  // The module of an exception's class says little.
  const size_t dot = exception.substr(0, exception.find(':')).rfind('.');
  traceback.exception = Quoted(exception.substr(dot + 1));
  traceback.from_backend = RE2::PartialMatch(exception, kOfBackend);
  traceback.order = lines_;
  if (open.mixed) traceback.site.Clear();
  traceback.after_timeout = traceback.fate != Traceback::kPrinted && attempt.has_timeout();

  if (!traceback.writer.rank) {
    if (attempt.unranked.size() == Attempt::kMaxUnranked)
      attempt.unranked.erase(attempt.unranked.begin());
    return attempt.unranked.push_back(std::move(traceback));
  }
  RankLog& log = attempt.ranks[*traceback.writer.rank];
  std::optional<double> milliseconds;
  if (!log.timeout && traceback.from_backend &&
      RE2::PartialMatch(exception, kTimedOut, &milliseconds)) {
    log.timeout = {.seconds = milliseconds.value_or(0) / 1000, .site = traceback.site};
  }
  Keep(std::move(traceback), open.chained, log.traceback);
}

}  // namespace rankwatch::logs
