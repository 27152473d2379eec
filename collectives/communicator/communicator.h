// NCCL calls with names, for C++20. Link with -lrankwatch, NCCL and Abseil. The API is all in
// headers, so that it builds against the program's own Abseil.

#ifndef RANKWATCH_COMMUNICATOR_H_
#define RANKWATCH_COMMUNICATOR_H_

#include <nccl.h>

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
  absl::StatusOr<float> Mean(float value, const Label& label = {}, Where where = Where::current()) {
    LabelNextCall({}, where);
    rankwatch_value(label.key.c_str(), value);
    const absl::Status status = OnHost(std::span(&value, 1), [&](void* data) {
      return AllReduce(data, 1, ncclFloat, ncclAvg, label, where);
    });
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

  absl::Status LearnKeys(const KeyedValues& values, Where where) {
    std::string mine;
    for (const auto& entry : values) absl::StrAppend(&mine, absl::CEscape(entry.first), "\n");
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

    std::set<std::string> keys;
    if (known_keys_.size() <= kMaxIdleKeys) keys.insert(known_keys_.begin(), known_keys_.end());
    std::erase(all, '\0');
    all.pop_back();
    for (const absl::string_view line : absl::StrSplit(all, '\n')) {
      std::string key;
      if (!absl::CUnescape(line, &key))
        return absl::DataLossError("the ranks' calls are out of step");
      keys.insert(std::move(key));
    }
    known_keys_.assign(keys.begin(), keys.end());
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
};

}  // namespace rankwatch

#endif  // RANKWATCH_COMMUNICATOR_H_
