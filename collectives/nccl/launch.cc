#include "collectives/nccl/launch.h"

#include <algorithm>

#include "collectives/nccl/real_nccl.h"

namespace rankwatch::nccl {

void Launch::Add(const recorder::Awaited& call, cudaStream_t stream, uint64_t site, bool own) {
  // PyTorch makes several NCCL calls for some of its own.
  if (size_ == journal::kMaxAwaited || (size_ > 0 && calls_[size_ - 1] == call)) return;
  if (size_ == 0) site_ = site;
  own_ = own;
  recorder::CopyFresh(call, calls_[size_]);
  streams_[size_++] = stream;
}

void Launch::Begin(recorder::Session& session) {
  if (size_ == 0) return;
  followed_ = gpu::CudaDriver::Get() != nullptr;
  if (followed_) StartOnLanes(session);
  if (own_) recorder::BeginWait(session, recorder::kBlocked, {calls_, size_}, site_);
}

void Launch::StartOnLanes(recorder::Session& session) {
  for (uint32_t first = 0; first < size_; ++first) {
    lanes_[first] = nullptr;
    if (std::count(streams_, streams_ + first, streams_[first]) > 0) continue;
    recorder::Awaited on_stream[journal::kMaxAwaited];
    size_t count = 0;
    for (uint32_t i = first; i < size_; ++i) {
      if (streams_[i] == streams_[first]) on_stream[count++] = calls_[i];
    }
    lanes_[first] =
        gpu::DeviceLane::StartCalls(session, streams_[first], {on_stream, count}, site_);
  }
}

void Launch::End(recorder::Session& session, ncclResult_t result) {
  if (own_ && size_ > 0) recorder::EndWait(session, /*failed=*/!Accepted(result));
  for (uint32_t i = 0; followed_ && i < size_; ++i) {
    // After ncclInProgress, another thread launches the kernel, at a time that is not known.
    if (lanes_[i] != nullptr) lanes_[i]->Finish(/*launched=*/result == ncclSuccess);
  }
  size_ = 0;
}

}  // namespace rankwatch::nccl
