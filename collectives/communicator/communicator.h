// NCCL calls with names, for C++20. Link with -lrankwatch, NCCL and Abseil. The API is all in
// headers, so that it builds against the program's own Abseil.

#ifndef RANKWATCH_COMMUNICATOR_H_
#define RANKWATCH_COMMUNICATOR_H_

#include <nccl.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <source_location>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "rankwatch/key_order.h"
#include "rankwatch/keyed_values.h"
#include "rankwatch/rankwatch.h"
#include "rankwatch/staging.h"

namespace rankwatch {

// See rankwatch.h.
inline void Step() { rankwatch_step(); }
inline void BeforeUpdate() { rankwatch_before_update(); }
inline void BeforeUpdate(cudaStream_t stream) { rankwatch_before_update_on(stream); }
inline void Loading(bool loading) { rankwatch_loading(loading); }
inline void Note(const std::string& text) { rankwatch_note(text.c_str()); }

// What a call reduces: its key, the keys of the loop that it is part of, or both.
struct Label {
  std::string key;
  std::span<const std::string> keys;
};

// Labels this thread's next NCCL call.
inline void LabelNextCall(const Label& label,
                          std::source_location where = std::source_location::current()) {
  std::vector<const char*> keys;
  for (const std::string& key : label.keys) keys.push_back(key.c_str());
  rankwatch_key(label.key.empty() ? nullptr : label.key.c_str());
  rankwatch_keys(keys.data(), keys.size());
  rankwatch_site(where.file_name(), static_cast<int>(where.line()), where.function_name());
}

inline absl::Status ToStatus(ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
}

// One rank's use of a blocking communicator and a stream, neither of which it owns. Like an
// ncclComm_t, it is for one thread at a time.
class Communicator {
 public:
  using Where = std::source_location;

  Communicator(ncclComm_t comm, cudaStream_t stream, std::unique_ptr<Staging> staging)
      : comm_(comm), stream_(stream), staging_(std::move(staging)) {
    ncclCommUserRank(comm, &rank_);
    ncclCommCount(comm, &size_);
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Queues an all-reduce, in place, of memory that NCCL can use.
  absl::Status AllReduce(void* data, size_t count, ncclDataType_t type, ncclRedOp_t op,
                         const Label& label = {}, Where where = Where::current()) {
    LabelNextCall(label, where);
    return ToStatus(ncclAllReduce(data, data, count, type, op, comm_, stream_));
  }

  // The mean of one host value over the ranks. Waits for the stream, as does the next function.
  //
  // Under `rankwatch run --repair`, a rank adds zeros for the keys of a loop that it lacks. For
  // that, every rank must give the loop's keys, and call this once for each, in their order.
  absl::StatusOr<float> Mean(float value, const Label& label = {}, Where where = Where::current()) {
    const auto at = std::ranges::find(label.keys, label.key);
    const bool repairs = rankwatch_repairs() != 0 && at != label.keys.end();
    absl::Status status;
    if (repairs && at == label.keys.begin()) status = AgreeOnKeys(label.keys, where);
    if (repairs && status.ok()) status = AddZerosUpTo(label.key, where);
    if (status.ok()) status = Average(value, label, where);
    if (repairs && status.ok() && at + 1 == label.keys.end()) status = AddZerosUpTo("", where);
    return status.ok() ? absl::StatusOr<float>(value) : status;
  }

  // The weighted mean of each key over the ranks, which may have different keys. Every rank gets
  // the same result or the same error. It takes one NCCL call, and three more when a rank has a key
  // that none had before. Not for use inside an NCCL group.
  absl::StatusOr<KeyedMeans> AllReduceKeyed(const KeyedValues& values, KeyedOptions options = {},
                                            Where where = Where::current()) {
    LabelNextCall({}, where);
    for (const auto& [key, entry] : values) {
      if (entry.weight != 0) rankwatch_value(key.c_str(), entry.value);
    }
    while (true) {
      internal::PackedValues packed(known_keys_, values, options);
      absl::Status status = OnHost(std::span(packed.numbers()), [&](void* data) {
        return AllReduce(data, packed.numbers().size(), ncclDouble, ncclSum, {.keys = known_keys_},
                         where);
      });
      if (!status.ok()) return status;
      if (packed.has_bad_weights()) {
        return absl::InvalidArgumentError("a rank gave a weight that is negative or not finite");
      }
      if (!packed.has_new_keys()) {
        if (options.on_missing == OnMissing::kError) status = CheckNoneMissing(packed);
        return status.ok() ? absl::StatusOr<KeyedMeans>(packed.Means()) : status;
      }
      if (status = LearnKeys(values, where); !status.ok()) return status;
    }
  }

 private:
  // Past this, keys that no rank has now are forgotten when a new one comes.
  static constexpr size_t kMaxIdleKeys = 1024;

  template <typename T, typename Call>
  absl::Status OnHost(std::span<T> values, Call call) {
    const absl::StatusOr<void*> data = staging_->Upload(std::as_writable_bytes(values), stream_);
    const absl::Status status = data.ok() ? call(*data) : data.status();
    return status.ok() ? staging_->Download(std::as_writable_bytes(values), stream_) : status;
  }

  absl::Status Average(float& value, const Label& label, Where where) {
    LabelNextCall({}, where);
    rankwatch_value(label.key.c_str(), value);
    return OnHost(std::span(&value, 1),
                  [&](void* data) { return AllReduce(data, 1, ncclFloat, ncclAvg, label, where); });
  }

  // Each rank's list.
  absl::StatusOr<std::vector<internal::Keys>> GatherKeys(std::span<const std::string> own,
                                                         Where where) {
    std::string mine;
    for (const std::string& key : own) absl::StrAppend(&mine, absl::CEscape(key), "\n");
    uint64_t bytes = mine.size();
    absl::Status status = OnHost(std::span(&bytes, 1), [&](void* data) {
      return AllReduce(data, 1, ncclUint64, ncclMax, {}, where);
    });
    if (!status.ok()) return status;

    std::string all(bytes * size_, '\0');
    mine.copy(&all[bytes * rank_], mine.size());
    status = OnHost(std::span(all.data(), all.size()), [&](void* data) {
      LabelNextCall({}, where);
      return ToStatus(ncclAllGather(static_cast<char*>(data) + bytes * rank_, data, bytes, ncclChar,
                                    comm_, stream_));
    });
    if (!status.ok()) return status;

    std::vector<internal::Keys> lists(size_);
    for (int rank = 0; rank < size_; ++rank) {
      lists[rank] = absl::StrSplit(all.substr(bytes * rank, bytes), '\n');
      lists[rank].pop_back();
      for (std::string& key : lists[rank]) {
        if (!absl::CUnescape(key, &key))
          return absl::DataLossError("the ranks' calls are out of step");
      }
    }
    return lists;
  }

  absl::Status LearnKeys(const KeyedValues& values, Where where) {
    internal::Keys own;
    for (const auto& entry : values) own.push_back(entry.first);
    const absl::StatusOr<std::vector<internal::Keys>> lists = GatherKeys(own, where);
    if (!lists.ok()) return lists.status();
    std::set<std::string> keys;
    if (known_keys_.size() <= kMaxIdleKeys) keys.insert(known_keys_.begin(), known_keys_.end());
    for (const internal::Keys& list : *lists) keys.insert(list.begin(), list.end());
    known_keys_.assign(keys.begin(), keys.end());
    return absl::OkStatus();
  }

  // One call shows whether the lists are equal. It goes through NCCL, so that every rank has the
  // same answer whatever becomes of rankwatch.
  absl::Status AgreeOnKeys(std::span<const std::string> own, Where where) {
    loop_.clear();
    const uint64_t hash = internal::HashOfKeys(own);
    uint64_t bounds[] = {hash, ~hash};
    const absl::Status status = OnHost(std::span<uint64_t>(bounds), [&](void* data) {
      return AllReduce(data, 2, ncclUint64, ncclMax, {"the loop's keys"}, where);
    });
    if (!status.ok() || bounds[0] == ~bounds[1]) return status;
    const absl::StatusOr<std::vector<internal::Keys>> lists = GatherKeys(own, where);
    if (!lists.ok()) return lists.status();
    loop_ = internal::OneOrder(*lists);
    turn_ = 0;
    std::vector<const char*> lacking;
    for (const std::string& key : loop_) {
      if (std::ranges::find(own, key) == own.end()) lacking.push_back(key.c_str());
    }
    LabelNextCall({}, where);
    rankwatch_repaired(lacking.data(), lacking.size());
    return absl::OkStatus();
  }

  // For the keys of `loop_` before `key`, or for all that are left if it is none of them.
  absl::Status AddZerosUpTo(const std::string& key, Where where) {
    while (turn_ < loop_.size()) {
      const std::string& next = loop_[turn_++];
      if (next == key) break;
      float zero = 0;
      if (absl::Status status = Average(zero, {next, loop_}, where); !status.ok()) return status;
    }
    return absl::OkStatus();
  }

  absl::Status CheckNoneMissing(const internal::PackedValues& packed) const {
    std::vector<std::string> missing;
    for (size_t i = 0; i < known_keys_.size(); ++i) {
      const int ranks = packed.RanksWith(i);
      if (ranks == 0 || ranks == size_) continue;
      missing.push_back(
          absl::StrCat(known_keys_[i], " is missing on ", size_ - ranks, " of ", size_, " ranks"));
    }
    return missing.empty() ? absl::OkStatus() : absl::NotFoundError(absl::StrJoin(missing, "; "));
  }

  ncclComm_t comm_;
  cudaStream_t stream_;
  std::unique_ptr<Staging> staging_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<std::string> known_keys_;  // Sorted, and the same on every rank.
  internal::Keys loop_;                  // Every rank's keys, in a loop that is being repaired.
  size_t turn_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COMMUNICATOR_H_
