#ifndef WATCHDOG_ANALYSIS_CHARGE_H_
#define WATCHDOG_ANALYSIS_CHARGE_H_

#include <cstdint>
#include <utility>

namespace rankwatch {

// Adds an estimate of some memory to a job's account, for as long as it lives.
class Charge {
 public:
  explicit Charge(int64_t& account, int64_t bytes = 0) : account_(&account) { Add(bytes); }
  Charge(Charge&& other) noexcept
      : account_(other.account_), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&&) = delete;
  ~Charge() { *account_ -= bytes_; }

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

#endif  // WATCHDOG_ANALYSIS_CHARGE_H_
