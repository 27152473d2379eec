#ifndef WATCHDOG_ANALYSIS_RANKS_DEFINITIONS_H_
#define WATCHDOG_ANALYSIS_RANKS_DEFINITIONS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"

namespace rankwatch {

using Keys = std::vector<std::string>;

// The key lists and sites that a job's calls refer to by id. An id that is unknown, or that came
// after the limit was reached, reads as empty.
class Definitions {
 public:
  static constexpr size_t kMaxBytes = size_t{64} << 20;

  void Add(const proto::KeyList& list) {
    if (key_lists_.contains(list.id()) || !Admit(list)) return;
    key_lists_[list.id()].assign(list.keys().begin(), list.keys().end());
  }

  void Add(const proto::Site& site) {
    const auto known = sites_.find(site.id());
    // Every process sends a native site as an address. That must not replace the line that an agent
    // has since looked up.
    const bool adds = known == sites_.end() || (known->second.code().empty() && site.line() != 0);
    if (known == sites_.end() ? Admit(site) : adds) sites_[site.id()] = site;
  }

  size_t bytes() const { return bytes_; }

  const Keys& keys(uint64_t id) const {
    static const Keys kNone;
    const auto found = key_lists_.find(id);
    return found == key_lists_.end() ? kNone : found->second;
  }

  std::string_view key(uint64_t id) const {
    return keys(id).empty() ? std::string_view() : keys(id).front();
  }

  const proto::Site& site(uint64_t id) const {
    const auto found = sites_.find(id);
    return found == sites_.end() ? proto::Site::default_instance() : found->second;
  }

 private:
  bool Admit(const google::protobuf::Message& definition) {
    if (bytes_ > kMaxBytes) return false;
    bytes_ += definition.SpaceUsedLong();
    return true;
  }

  absl::flat_hash_map<uint64_t, Keys> key_lists_;
  absl::flat_hash_map<uint64_t, proto::Site> sites_;
  size_t bytes_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_DEFINITIONS_H_
