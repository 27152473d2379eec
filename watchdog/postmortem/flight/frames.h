#ifndef WATCHDOG_POSTMORTEM_FLIGHT_FRAMES_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_FRAMES_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"
#include "watchdog/postmortem/flight/document.h"

namespace rankwatch::flight {

// Reads the lists of frames that a pickled dump has for its entries.
class Frames {
 public:
  using Sites = absl::flat_hash_map<uint64_t, proto::Site>;

  Frames(const Document& document, Sites& sites) : document_(document), sites_(sites) {}

  // Returns the id of the user's own line, which is added to the sites, or zero. Equal lines have
  // equal ids in all dumps.
  uint64_t SiteOf(Value frames);

  // Python's frames, innermost first.
  std::vector<proto::Site> Stack(Value frames) const;

 private:
  enum Owner : uint8_t { kNotRead, kNative, kPyTorch, kLibrary, kUser };

  Owner OwnerOf(Value frame);
  proto::Site Read(Value frame) const;

  const Document& document_;
  Sites& sites_;
  std::vector<Owner> owners_;  // By container, since entries share their frames.
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_FRAMES_H_
