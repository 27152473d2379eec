#ifndef WATCHDOG_ANALYSIS_CALLS_MEMORY_RESERVATION_H_
#define WATCHDOG_ANALYSIS_CALLS_MEMORY_RESERVATION_H_

#include <cstdint>
#include <utility>

namespace rankwatch {

// Adds an estimate of some memory to a job's account, for as long as it lives.
class MemoryReservation {
 public:
  explicit MemoryReservation(int64_t& account, int64_t bytes = 0) : account_(&account) {
    Add(bytes);
  }
  MemoryReservation(MemoryReservation&& other) noexcept
      : account_(other.account_), bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryReservation& operator=(MemoryReservation&&) = delete;
  ~MemoryReservation() { *account_ -= bytes_; }

  void Add(int64_t bytes) {
    bytes_ += bytes;
    *account_ += bytes;
  }
  int64_t& account() const { return *account_; }

 private:
  int64_t* account_;
  int64_t bytes_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_MEMORY_RESERVATION_H_
