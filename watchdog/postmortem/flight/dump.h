// One rank's Flight Recorder dump, as PyTorch's FlightRecorderDetail.hpp writes it.

#ifndef WATCHDOG_POSTMORTEM_FLIGHT_DUMP_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_DUMP_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/events.pb.h"
#include "watchdog/postmortem/flight/document.h"
#include "watchdog/postmortem/flight/form.h"

namespace rankwatch::flight {

// A process group with one backend, as far as one rank knows it.
struct Group {
  std::string name;
  bool on_host = false;  // Gloo, whose calls do not queue up on a stream.
  bool is_world = false;
  bool has_transfers = false;
  // Before PyTorch 2.6, a batch of sends and receives used up a collective's number.
  bool skips_numbers = false;
  int64_t local_id = -1;  // The key of its status, which differs between ranks.
  uint32_t last_collective = 0;
};

struct Entry {
  enum State : uint8_t { kScheduled, kStarted, kFinished };

  int64_t time_ns = 0;  // On the rank's wall clock.
  float duration_ms = 0;
  uint32_t form = 0;
  // A collective's number in its group. A send or receive is given one when ranks are lined up.
  uint32_t sequence = 0;
  State state = kScheduled;
  bool passed = false;      // A later call has finished, so this one need not hold the rank.
  bool same_block = false;  // It was coalesced with the entry before it.
};

using Members = std::shared_ptr<const std::vector<int>>;

struct Dump {
  std::string file;
  int rank = 0;
  std::map<std::string, Members> members;    // By the group's name.
  std::map<int64_t, int64_t> last_enqueued;  // By the group's local id.
  std::vector<Group> groups;
  std::vector<Form> forms;
  std::vector<Entry> entries;
  bool whole = false;  // It has every call that the rank ever made.
  absl::flat_hash_map<uint64_t, proto::Site> sites;
  // Innermost first: of the first call that has not finished, or else of the last.
  std::vector<proto::Site> stack;
};

// Whether a file that starts so could be a dump.
bool MayBeDump(std::string_view start);

// Only saves time and memory over many dumps, each of which lists every rank of the job.
struct Scratch {
  Document document;
  absl::flat_hash_map<std::string, Members> members;  // By their text.
};

// A NotFound error means that the data is something else.
absl::StatusOr<Dump> ParseDump(std::string_view bytes, Scratch& scratch);

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_DUMP_H_
