#include "watchdog/coordinator/jobs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

// A job's agents share the room for its traces' segments, but each gets at least the second.
constexpr size_t kJobSegmentBytes = size_t{1} << 20, kAgentSegmentBytes = size_t{16} << 10;

// More than thirty years: a later time is not from a coordinator, and would overflow.
constexpr uint64_t kMaxJobTimeNs = uint64_t{1} << 60;

}  // namespace

struct Jobs::Seat::Trace {
  explicit Trace(const proto::Hello& hello) : recent(hello) {}

  absl::Mutex mutex;  // An agent's old stream may still be read when its new one is.
  trace::Recent recent ABSL_GUARDED_BY(mutex);
};

struct Jobs::Live {
  Live(Name name, const proto::Hello& hello, Job::Options options, Observer* observer)
      : name(std::move(name)),
        run(options.run),
        resumed(hello.run() != 0),
        clock(absl::FromUnixNanos(std::min(hello.job_time_ns(), kMaxJobTimeNs))),
        job(hello, Observed(std::move(options), observer)) {}

  Job::Options Observed(Job::Options options, Observer* observer) {
    if (observer == nullptr) return options;
    options.on_finding = [this, observer](const auto& report, const proto::Finding& finding) {
      if (finding.severity() == proto::Finding::ERROR) has_error = true;
      observer->Found(run, report, finding);
    };
    return options;
  }

  absl::Time Now() { return clock.Advance(absl::Now()); }

  const Name name;
  const uint64_t run;
  const bool resumed;
  JobClock clock;
  Job job;
  std::atomic<bool> has_error = false;
  std::atomic<int64_t> counted = 0;

  // Changed only under the lock of Jobs.
  std::atomic<size_t> seats = 0;
  size_t entries = 0;
  uint64_t ordinal = 0;
  std::map<uint64_t, Seat::Trace> traces;
};

Jobs::Seat::Seat(Jobs& jobs, std::shared_ptr<Live> live, Job::Listener& listener,
                 const proto::Hello& hello)
    : jobs_(jobs), live_(std::move(live)), listener_(listener) {
  if (jobs_.options_.keeps_traces) {
    const absl::MutexLock lock(jobs_.mutex_);
    proto::Hello stored = hello;
    stored.set_run(live_->run);
    trace_ = &live_->traces.try_emplace(hello.agent(), stored).first->second;
  }
  live_->job.Attach(listener_, hello, live_->Now());
}

void Jobs::Seat::Add(const proto::AgentMessage& message) {
  if (!live_->job.Add(listener_, message.batch(), live_->Now())) return;
  jobs_.CountMemory(*live_);
  if (trace_ == nullptr) return;
  const absl::MutexLock lock(trace_->mutex);
  if (live_->has_error) trace_->recent.Freeze();
  trace_->recent.Add(message, std::max(kJobSegmentBytes / live_->seats, kAgentSegmentBytes));
}

proto::Verdict Jobs::Seat::Leave() {
  proto::Verdict last = live_->job.Detach(listener_, live_->Now());
  jobs_.Exit(*live_);
  return last;
}

absl::StatusOr<std::unique_ptr<Jobs::Seat>> Jobs::Enter(Job::Listener& listener,
                                                        const proto::Hello& hello) {
  if (std::max(hello.job().size(), hello.key().size()) > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job's name and key may each have at most ", kMaxNameBytes, " bytes"));
  }
  if (hello.agent() == 0)
    return absl::InvalidArgumentError(
        "the hello has no agent id; install a newer rankwatch for the job");
  const Name name = {hello.job(), options_.uses_keys ? hello.key() : "", hello.attempt()};
  std::shared_ptr<Live> live;
  {
    const absl::MutexLock lock(mutex_);
    if (abandoned_) return absl::UnavailableError("the coordinator is ending");
    live = Find(name, hello);
    if (live == nullptr && jobs_.size() >= options_.max_jobs) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the coordinator has reached its limit of ", options_.max_jobs, " jobs"));
    }
    if (live == nullptr && bytes_ >= options_.max_bytes) return Full();
    if (live == nullptr) live = Start(name, hello);
    if (live->entries >= kMaxAgents) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the job has had its limit of ", kMaxAgents, " streams"));
    }
    ++live->entries;
    ++live->seats;
    ++agents_;
  }
  return std::make_unique<Seat>(*this, std::move(live), listener, hello);
}

std::shared_ptr<Jobs::Live> Jobs::Find(const Name& name, const proto::Hello& hello) const {
  std::shared_ptr<Live> open;
  for (auto [entry, end] = jobs_.equal_range(name); entry != end; ++entry) {
    const Live& live = *entry->second;
    if (live.run == hello.run()) return entry->second;
    // After a restart, an agent that never reached the old coordinator may be the first here.
    if (!live.job.full() && (hello.run() == 0 || !live.resumed)) open = entry->second;
  }
  return open;
}

std::shared_ptr<Jobs::Live> Jobs::Start(const Name& name, const proto::Hello& hello) {
  const uint64_t run = hello.run() != 0 ? hello.run() : absl::Uniform<uint64_t>(random_) | 1;
  const auto live =
      std::make_shared<Live>(name, hello, Job::Options{options_.limits, run}, options_.observer);
  live->ordinal = ++started_;
  jobs_.emplace(name, live);
  return live;
}

absl::Status Jobs::Full() const {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the coordinator's jobs have reached their limit of ", options_.max_bytes >> 20, " MB"));
}

void Jobs::CountMemory(Live& live) {
  const size_t trace_bytes =
      options_.keeps_traces ? 2 * std::max(kJobSegmentBytes, live.seats * kAgentSegmentBytes) : 0;
  const int64_t bytes = live.job.bytes() + static_cast<int64_t>(trace_bytes);
  bytes_ += bytes - live.counted.exchange(bytes);
  if (bytes_ <= options_.max_bytes) return;
  {
    const absl::MutexLock lock(mutex_);
    const auto later = [&](const auto& entry) { return entry.second->ordinal > live.ordinal; };
    if (std::ranges::any_of(jobs_, later)) return;
  }
  live.job.Refuse(Full());
}

void Jobs::Exit(Live& live) {
  const uint64_t dropped = live.seats == 1 ? live.job.Measure().records_dropped : 0;
  {
    const absl::MutexLock lock(mutex_);
    --agents_;
    if (--live.seats > 0) return;
    records_dropped_ += dropped;
    bytes_ -= live.counted;
    auto entry = jobs_.lower_bound(live.name);
    while (entry->second.get() != &live) ++entry;
    jobs_.erase(entry);
  }
  if (options_.observer == nullptr) return;
  std::vector<std::string> traces;
  for (auto& [id, trace] : live.traces) {
    const absl::MutexLock lock(trace.mutex);
    traces.push_back(trace.recent.TakeFile());
  }
  options_.observer->Ended(live.run, live.job.End(), std::move(traces));
}

std::vector<std::shared_ptr<Jobs::Live>> Jobs::All() {
  const absl::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Live>> all;
  all.reserve(jobs_.size());
  for (const auto& [name, live] : jobs_) all.push_back(live);
  return all;
}

absl::StatusOr<proto::StatusReply> Jobs::Status(const proto::StatusRequest& request) {
  proto::StatusReply reply;
  bool foreign = false;
  for (const std::shared_ptr<Live>& live : All()) {
    const auto& [job, key, attempt] = live->name;
    const bool own = !options_.uses_keys || key == request.key();
    if (request.job().empty()) {
      proto::JobStatus& status = *reply.add_jobs() = live->job.Status(nullptr);
      if (!own && status.has_finding()) status.mutable_finding()->clear_summary();
    } else if (job == request.job()) {
      foreign |= !own;
      if (own) *reply.add_jobs() = live->job.Status(&request);
    }
  }
  if (request.job().empty() || !reply.jobs().empty()) return reply;
  const std::string name = Printable(request.job().substr(0, kMaxNameBytes));
  return foreign
             ? absl::PermissionDeniedError(absl::StrCat(
                   "job ", name, " has another job key; give its own with --job-key-file"))
             : absl::NotFoundError(absl::StrCat(
                   "no job named ", name, " is running; `rankwatch status` lists those that are"));
}

Jobs::Totals Jobs::Measure() {
  Totals totals = {.agents = agents_};
  {
    const absl::MutexLock lock(mutex_);
    totals.figures.records_dropped = records_dropped_;
  }
  for (const std::shared_ptr<Live>& live : All()) {
    const Job::Figures figures = live->job.Measure();
    ++totals.jobs;
    totals.figures.ranks += figures.ranks;
    totals.figures.records_dropped += figures.records_dropped;
    totals.figures.longest_wait = std::max(totals.figures.longest_wait, figures.longest_wait);
    totals.figures.lag = std::max(totals.figures.lag, figures.lag);
  }
  return totals;
}

void Jobs::Abandon() {
  abandoned_ = true;
  for (const std::shared_ptr<Live>& live : All()) live->job.Abandon();
}

}  // namespace rankwatch
