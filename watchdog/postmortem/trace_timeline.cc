#include "watchdog/postmortem/trace_timeline.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "watchdog/analysis/calls/shown_calls.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {
namespace {

using proto::Event;

constexpr uint64_t kStep = UINT64_MAX;

}  // namespace

void TraceTimeline::Add(const proto::Batch& batch, double now_ns) {
  const Event* callers = nullptr;
  for (const Event& event : batch.events()) {
    const uint64_t process = event.process();
    const bool timed = event.time_ns() != 0 && event.time_ns() < batch.time_ns();
    const double when = now_ns - static_cast<double>(timed ? batch.time_ns() - event.time_ns() : 0);
    if (!Continues(event) || callers == nullptr) callers = &event;
    if (event.has_call()) AddCall(*callers, event.call(), when);
    if (event.has_started()) processes_.Start(process, event.started());
    if (event.has_key_list()) definitions_.Add(event.key_list());
    if (event.has_site()) definitions_.Add(event.site());
    if (event.has_waits()) AddWaits(process, event.waits(), when);
    if (event.has_join()) {
      processes_.Join(process, event.join());
      timeline_.ExpectRanks(processes_.world_size());
      if (event.join().communicator() == 0) continue;
      Seen& seen =
          communicators_.try_emplace(event.join().communicator(), communicators_.size() + 1)
              .first->second;
      seen.joined[event.join().rank()] = {process, event.join().local_rank()};
    }
    if (event.has_exited() || (event.has_mark() && event.mark().kind() == proto::Mark::STEP)) {
      End(process, kStep, when);
      if (event.has_mark())
        open_[process][kStep] = {when, "steps", absl::StrCat("step ", event.mark().step())};
    }
    if (event.has_exited()) {
      AddWaits(process, {}, when);
      proto::ShownExit exit;
      exit.add_ranks(0);
      *exit.mutable_exit() = event.exited();
      for (const Participant who : processes_.RanksOf(process)) {
        timeline_.Add(processes_.GlobalRank(who), "steps", when, 0, EndPhrase(exit));
      }
    }
  }
}

void TraceTimeline::AddCall(const Event& callers, const proto::Call& call, double when) {
  const auto seen = communicators_.find(call.communicator());
  if (seen == communicators_.end() || call.discarded()) return;
  const auto global = [&](int rank) {
    const auto member = seen->second.joined.find(rank);
    return member == seen->second.joined.end() ? rank : processes_.GlobalRank(member->second);
  };
  const proto::ShownCall shown = ShowCall(call, definitions_, global);
  const std::string track = absl::StrCat("communicator ", seen->second.number);
  ForEachCaller(
      callers, [&](uint64_t, int rank) { timeline_.AddCall(global(rank), track, when, 0, shown); });
}

void TraceTimeline::AddWaits(uint64_t process, const proto::Waits& waits, double when) {
  std::vector<uint64_t> ended;
  for (const auto& [id, span] : open_[process]) {
    if (id != kStep && std::ranges::count(waits.waits(), id, &proto::Wait::id) == 0)
      ended.push_back(id);
  }
  for (const uint64_t id : ended) End(process, id, when);
  for (const proto::Wait& wait : waits.waits()) {
    if (wait.calls().empty()) continue;
    open_[process].try_emplace(wait.id(), when, absl::StrCat("waits of lane ", wait.lane()),
                               absl::StrCat("waiting in ", NameOf(wait.calls(0).operation()), " #",
                                            wait.calls(0).sequence()));
  }
}

void TraceTimeline::End(uint64_t process, uint64_t id, double when) {
  const auto span = open_[process].extract(id);
  if (span.empty()) return;
  const auto& [start, track, name] = span.mapped();
  for (const Participant who : processes_.RanksOf(process)) {
    timeline_.Add(processes_.GlobalRank(who), track, start, when - start, name);
  }
}

void TraceTimeline::Finish(double now_ns) {
  for (auto& [process, spans] : open_) {
    while (!spans.empty()) End(process, spans.begin()->first, now_ns);
  }
}

}  // namespace rankwatch
