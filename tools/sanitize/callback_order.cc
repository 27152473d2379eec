// gRPC takes a batch of operations on one thread and runs its callback on another. ThreadSanitizer
// cannot see that hand-over inside the packaged library, so it is told of it here, for each tag.

#include <dlfcn.h>
#include <grpc/grpc.h>

extern "C" void __tsan_acquire(void* address);  // NOLINT(bugprone-reserved-identifier)
extern "C" void __tsan_release(void* address);  // NOLINT(bugprone-reserved-identifier)

using Callback = void(grpc_completion_queue_functor*, int);

// The private functions that gRPC's two kinds of callback tag start with. A program may lack them.
[[gnu::weak]] Callback RunWithSuccess __asm__(
    "_ZN4grpc8internal22CallbackWithSuccessTag9StaticRunEP29grpc_completion_queue_functori");
[[gnu::weak]] Callback RunWithStatus __asm__(
    "_ZN4grpc8internal21CallbackWithStatusTag9StaticRunEP29grpc_completion_queue_functori");

namespace {

template <Callback* kRun>
void AcquireAndRun(grpc_completion_queue_functor* tag, int ok) {
  __tsan_acquire(tag);
  kRun(tag, ok);
}

}  // namespace

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto real =
      reinterpret_cast<decltype(&grpc_call_start_batch)>(dlsym(RTLD_NEXT, __func__));
  // Any other tag starts with a pointer to its virtual functions.
  if (auto* functor = static_cast<grpc_completion_queue_functor*>(tag)) {
    if (functor->functor_run == RunWithSuccess)
      functor->functor_run = AcquireAndRun<RunWithSuccess>;
    if (functor->functor_run == RunWithStatus) functor->functor_run = AcquireAndRun<RunWithStatus>;
    __tsan_release(tag);
  }
  return real(call, ops, nops, tag, reserved);
}
