#include "watchdog/postmortem/timeline.h"

#include <cmath>
#include <limits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "watchdog/base/printable.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {

void Timeline::Add(int rank, std::string_view track, double start_ns, double length_ns,
                   std::string name) {
  Rank& own = ranks_[rank];
  ExpectRanks(ranks_.size());
  auto known = own.tracks.find(track);
  if (known == own.tracks.end()) known = own.tracks.emplace(track, own.tracks.size() + 1).first;
  own.events.push_back({known->second, start_ns, length_ns, std::move(name)});
  while (own.events.size() > room_) own.events.pop_front();
}

void Timeline::AddCall(int rank, std::string_view track, double start_ns, double length_ns,
                       const proto::ShownCall& call) {
  Add(rank, track, start_ns, length_ns, CallPhrase(call));
  ranks_[rank].events.back().site = SitePhrase(call.site());
  ranks_[rank].events.back().number = call.sequence();
}

std::string Timeline::Json(const proto::Report& report) const {
  using nlohmann::json;
  double first = std::numeric_limits<double>::max();
  for (const auto& [rank, own] : ranks_) {
    for (const Event& event : own.events) first = std::min(first, event.start_ns);
  }
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  const auto add = [&](const json& event) {
    absl::StrAppend(&text, text.ends_with('[') ? "\n" : ",\n", event.dump());
  };
  // Perfetto takes process and thread zero for the kernel's idle task, and threads' ids as unique.
  int threads = 0;
  for (const auto& [rank, own] : ranks_) {
    const int64_t pid = int64_t{rank} + 1;
    const int base =
        std::exchange(threads, threads + static_cast<int>(own.tracks.size())) + (1 << 21);
    const auto name = [&](std::string_view what, int track, const std::string& value) {
      add({{"ph", "M"},
           {"name", what},
           {"pid", pid},
           {"tid", base + track},
           {"args", {{"name", value}}}});
    };
    name("process_name", 1, absl::StrCat("rank ", rank));
    for (const auto& [track, id] : own.tracks) name("thread_name", id, Printable(track));
    const auto microseconds = [](double ns) { return std::round(ns) / 1e3; };
    double last = first;
    for (const Event& event : own.events) {
      json shown = {{"name", Printable(event.name)},
                    {"pid", pid},
                    {"tid", base + event.track},
                    {"ts", microseconds(event.start_ns - first)}};
      shown.update(event.length_ns > 0 ? json{{"ph", "X"}, {"dur", microseconds(event.length_ns)}}
                                       : json{{"ph", "i"}, {"s", "t"}});
      if (event.number != 0) shown["args"]["number"] = event.number;
      if (!event.site.empty()) shown["args"]["site"] = Printable(event.site);
      add(shown);
      last = std::max(last, event.start_ns);
    }
    for (const proto::Finding& finding : report.findings()) {
      if (!absl::c_binary_search(finding.culprits(), rank)) continue;
      add({{"ph", "i"},
           {"s", "p"},
           {"pid", pid},
           {"tid", base + 1},
           {"ts", microseconds(last - first)},
           {"name", proto::Finding::Kind_Name(finding.kind())},
           {"args", {{"summary", Printable(finding.summary())}}}});
    }
  }
  return text + "\n]}\n";
}

}  // namespace rankwatch
