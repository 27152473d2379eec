#ifndef COLLECTIVES_NCCL_REAL_NCCL_H_
#define COLLECTIVES_NCCL_REAL_NCCL_H_

#include <nccl.h>

#include <atomic>

// Calls the NCCL that the program would have called without the wrapper.
#define RANKWATCH_FORWARD(function, ...)                                          \
  [&] {                                                                           \
    static constinit ::rankwatch::nccl::RealFunction<decltype(&(function))> real; \
    return real(#function __VA_OPT__(, ) __VA_ARGS__);                            \
  }()

namespace rankwatch::nccl {

// Returns the real function, or null after saying on standard error that there is none.
[[gnu::cold, gnu::noinline]] void* FindReal(const char* name);

// NCCL calls its own entry points (ncclBcast calls ncclBroadcast), and those calls come back to
// the wrapper. This is true while the thread is inside a forwarded call.
bool& InsideNccl();

template <typename Pointer>
class RealFunction {
 public:
  template <typename... Args>
  ncclResult_t operator()(const char* name, Args... args) {
    Pointer function = function_.load(std::memory_order_acquire);
    if (function == nullptr) {
      function = reinterpret_cast<Pointer>(FindReal(name));
      if (function == nullptr) return ncclInvalidUsage;
      function_.store(function, std::memory_order_release);
    }
    bool& inside = InsideNccl();
    const bool was_inside = inside;
    inside = true;
    const ncclResult_t result = function(args...);
    inside = was_inside;
    return result;
  }

 private:
  std::atomic<Pointer> function_ = nullptr;
};

// A non-blocking communicator answers ncclInProgress for work that it has taken on.
inline bool Accepted(ncclResult_t result) {
  return result == ncclSuccess || result == ncclInProgress;
}

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_REAL_NCCL_H_
