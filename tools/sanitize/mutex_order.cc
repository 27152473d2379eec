// ThreadSanitizer cannot see into the packaged Abseil, so every access under an absl::Mutex would
// look like a race. These take the place of its locking functions, for gRPC too, and tell it of
// the order that they make.

#include <dlfcn.h>

#include <cstdint>

#define ABSEIL(name) "_ZN4absl12lts_20260107" name

extern "C" void __tsan_acquire(void* address);  // NOLINT(bugprone-reserved-identifier)
extern "C" void __tsan_release(void* address);  // NOLINT(bugprone-reserved-identifier)

// Every argument of these functions is passed as an integer. `mutex` names one of them.
#define ORDERED(function, symbol, mutex, releases, acquires)                                    \
  uintptr_t function(void*, void*, void*, void*) __asm__(symbol);                               \
  uintptr_t function(void* first, void* second, void* third, void* fourth) {                    \
    static const auto real = reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, symbol)); \
    if (releases) __tsan_release(mutex);                                                        \
    const uintptr_t result = real(first, second, third, fourth);                                \
    if (acquires) __tsan_acquire(mutex);                                                        \
    return result;                                                                              \
  }

ORDERED(Lock, ABSEIL("5Mutex4lockEv"), first, false, true)
ORDERED(Unlock, ABSEIL("5Mutex6unlockEv"), first, true, false)
ORDERED(
    LockWhen,
    ABSEIL(
        "5Mutex14LockWhenCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutEb"),
    first, false, true)
ORDERED(
    Await,
    ABSEIL("5Mutex11AwaitCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE"),
    first, true, true)
ORDERED(Wait,
        ABSEIL("7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE"),
        second, true, true)

// Abseil evaluates a Condition with the mutex held, but before any of the above has returned.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_suppressions() { return "race:CastAndCallMethod\n"; }
