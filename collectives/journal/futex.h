#ifndef COLLECTIVES_JOURNAL_FUTEX_H_
#define COLLECTIVES_JOURNAL_FUTEX_H_

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

namespace rankwatch::journal {

// Sleeps until `word` is no longer `seen`, for at most `timeout_ns`. It may return early.
inline void WaitForChange(const std::atomic<uint32_t>& word, uint32_t seen, int64_t timeout_ns) {
  const timespec timeout = {.tv_sec = timeout_ns / 1'000'000'000,
                            .tv_nsec = timeout_ns % 1'000'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &timeout, nullptr, 0);
}

// Changes `word` only if it is `from`, and returns whether it was.
inline bool ChangeAndWake(std::atomic<uint32_t>& word, uint32_t from, uint32_t to) {
  if (!word.compare_exchange_strong(from, to)) return false;
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  return true;
}

// Returns the new value.
inline uint32_t AdvanceAndWake(std::atomic<uint32_t>& word) {
  const uint32_t value = ++word;
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  return value;
}

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_FUTEX_H_
