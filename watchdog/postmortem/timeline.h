#ifndef WATCHDOG_POSTMORTEM_TIMELINE_H_
#define WATCHDOG_POSTMORTEM_TIMELINE_H_

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "proto/report.pb.h"

namespace rankwatch {

// What each rank did when, for Perfetto. It keeps each rank's latest events, so that the file of a
// long or large job still opens.
class Timeline {
 public:
  static constexpr size_t kMaxEvents = 500'000;

  void ExpectRanks(size_t ranks) {
    room_ = std::min(room_, std::max<size_t>(kMaxEvents / std::max<size_t>(ranks, 1), 8));
  }
  size_t room() const { return room_; }

  // An event of no length is an instant.
  void Add(int rank, std::string_view track, double start_ns, double length_ns, std::string name);
  void AddCall(int rank, std::string_view track, double start_ns, double length_ns,
               const proto::ShownCall& call);

  // In Chrome's trace event format, with the report's findings on their culprits.
  std::string Json(const proto::Report& report) const;

 private:
  struct Event {
    int track;
    double start_ns, length_ns;
    std::string name, site;
    uint64_t number = 0;
  };
  struct Rank {
    std::map<std::string, int, std::less<>> tracks;
    std::deque<Event> events;
  };

  std::map<int, Rank> ranks_;
  size_t room_ = kMaxEvents;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_TIMELINE_H_
