#ifndef COLLECTIVES_RECORDER_HOOKED_CALLS_H_
#define COLLECTIVES_RECORDER_HOOKED_CALLS_H_

#include <cstdint>

#include "collectives/journal/format.h"

namespace rankwatch::recorder {

// The calls that the PyTorch hook has recorded in this thread, and that PyTorch has not yet handed
// to NCCL. It keeps batched sends and receives until the batch ends.
class HookedCalls {
 public:
  [[gnu::const, gnu::noinline]] static HookedCalls& Get() {
    static constinit thread_local HookedCalls calls;
    return calls;
  }

  void AddTransfer(const journal::Awaited& call, uint64_t site) {
    if (count_ == 0) site_ = site;
    if (count_ < journal::kMaxAwaited) transfers_[count_++] = call;
  }

  // Calls `visit` with each transfer and the site of the first, and forgets them.
  template <typename Visit>
  void TakeTransfers(Visit visit) {
    for (uint32_t i = 0; i < count_; ++i) visit(transfers_[i], site_);
    count_ = 0;
  }

 private:
  uint32_t count_ = 0;
  uint64_t site_ = 0;
  journal::Awaited transfers_[journal::kMaxAwaited] = {};
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_HOOKED_CALLS_H_
