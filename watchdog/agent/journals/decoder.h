#ifndef WATCHDOG_AGENT_JOURNALS_DECODER_H_
#define WATCHDOG_AGENT_JOURNALS_DECODER_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "collectives/journal/reader.h"
#include "proto/events.pb.h"

namespace rankwatch {

// Turns the entries of one journal into events.
class Decoder {
 public:
  using Members = absl::flat_hash_map<journal::MemberId, proto::Join>;

  // Returns nothing for an entry that makes no sense. An entry with no time of its own gets that of
  // the one before, and time never runs backwards.
  std::optional<proto::Event> Decode(const journal::Entry& entry);

  // Returns nothing if the wait is for no call on a communicator that the process is in.
  std::optional<proto::Wait> Decode(const journal::Wait& record) const;

  // The communicators that the process is in.
  const Members& members() const { return members_; }

 private:
  // Each returns false if the record makes no sense.
  bool Fill(const journal::Definition& record, std::string_view text, proto::Event& event);
  bool Fill(const journal::Join& record, std::string_view members, proto::Event& event);
  bool Fill(const journal::Group& record, std::string_view members, proto::Event& event);
  bool Fill(const journal::Leave& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Alias& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Device& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Call& record, std::string_view counts, proto::Event& event);
  bool Fill(const journal::Mark& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Note& record, std::string_view text, proto::Event& event);
  bool Fill(const journal::FailedWait& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Raised& record, std::string_view text, proto::Event& event);
  bool Fill(const journal::NonFinite& record, std::string_view, proto::Event& event);
  bool Fill(const journal::Replica& record, std::string_view parts, proto::Event& event);

  template <typename Record>
  std::optional<proto::Event> DecodeAs(std::string_view payload);

  Members members_;
  uint64_t time_ns_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_DECODER_H_
