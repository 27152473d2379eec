#ifndef WATCHDOG_TRACE_SUMMARY_H_
#define WATCHDOG_TRACE_SUMMARY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "proto/events.pb.h"

namespace rankwatch::trace {

// What an analysis needs of an agent's earlier batches, to go on from the later ones: definitions,
// processes, memberships, and the latest call, wait and mark of each. Its size does not grow with
// the job's length.
class Summary {
 public:
  // Past `max_bytes`, events of a new kind are left out and count as lost records.
  explicit Summary(size_t max_bytes) : max_bytes_(max_bytes) {}

  void Add(const proto::Batch& batch);

  // The number of the last batch that has been added.
  uint64_t number() const { return last_.number(); }

  // Batches that stand for those after number `known`. `verified` gives a communicator's mark.
  std::vector<proto::Batch> Since(uint64_t known,
                                  absl::FunctionRef<uint64_t(uint64_t)> verified) const;

 private:
  // An event replaces the one before it with the same key.
  struct Key {
    proto::Event::WhatCase what;
    uint64_t process = 0;
    uint64_t communicator = 0;
    int rank = 0;
    uint64_t which = 0;

    bool operator==(const Key&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const Key& key) {
      return Hash::combine(std::move(hash), key.what, key.process, key.communicator, key.rank,
                           key.which);
    }
  };
  struct Entry {
    uint64_t ordinal, batch;
    size_t bytes;
    std::shared_ptr<const proto::Event> event;  // The ranks of a merged call share it.
  };

  void Add(const proto::Event& event);
  void AddCall(const proto::Event& event, const proto::Event& callers);
  void Keep(const Key& key, std::shared_ptr<const proto::Event> event, size_t bytes);
  proto::Event Restore(const Key& key, const Entry& entry,
                       absl::FunctionRef<uint64_t(uint64_t)> verified) const;

  // Drops all but the latest of the ended processes, left communicators and tagged channels.
  void Sweep();

  const size_t max_bytes_;
  absl::flat_hash_map<Key, Entry> entries_;
  proto::Batch last_;  // Without its events.
  uint64_t ordinal_ = 0;
  size_t bytes_ = 0, definition_bytes_ = 0;
  size_t sweep_at_ = 0;
  bool lossy_ = false;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_SUMMARY_H_
