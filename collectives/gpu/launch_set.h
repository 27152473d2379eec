#ifndef COLLECTIVES_GPU_LAUNCH_SET_H_
#define COLLECTIVES_GPU_LAUNCH_SET_H_

#include <algorithm>
#include <cstdint>
#include <span>

namespace rankwatch::gpu {

// Launches that something on a GPU comes after: for each of a few lanes, its first so many. Lanes
// past the limit are left out, which can hide a wait but not make one up.
class LaunchSet {
 public:
  struct Prefix {
    uint64_t lane : 8;
    uint64_t count : 56;
  };

  std::span<const Prefix> prefixes() const { return {prefixes_, size_}; }
  bool empty() const { return size_ == 0; }

  bool Contains(uint32_t lane, uint64_t launch) const {
    return std::ranges::any_of(
        prefixes(), [&](Prefix each) { return each.lane == lane && each.count > launch; });
  }

  void Add(Prefix added) {
    for (Prefix& each : std::span(prefixes_, size_)) {
      if (each.lane != added.lane) continue;
      if (added.count > each.count) each = added;
      return;
    }
    if (size_ < kMaxLanes) prefixes_[size_++] = added;
  }

  void Add(const LaunchSet& other) {
    for (const Prefix each : other.prefixes()) Add(each);
  }

  template <typename Unwanted>
  void RemoveIf(Unwanted unwanted) {
    size_ = std::remove_if(prefixes_, prefixes_ + size_, unwanted) - prefixes_;
  }

 private:
  static constexpr uint32_t kMaxLanes = 16;

  uint32_t size_ = 0;
  Prefix prefixes_[kMaxLanes] = {};
};

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_LAUNCH_SET_H_
