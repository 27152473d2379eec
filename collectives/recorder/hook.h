// The functions of hook.cc that the hook's extension calls.

#ifndef COLLECTIVES_RECORDER_HOOK_H_
#define COLLECTIVES_RECORDER_HOOK_H_

#include <cstddef>
#include <cstdint>

#include "collectives/journal/format.h"
#include "rankwatch/rankwatch.h"

extern "C" {

// As RecordCall. The thread is presumed to wait for the call, and is known to if the call is
// `connecting`: the first on an NCCL connection.
RANKWATCH_API uint64_t rankwatch_hook_call(rankwatch::journal::Call* call, const uint64_t* by_peer,
                                           size_t counts, bool on_nccl, bool connecting);

// Unless it is `certain`, the thread may go on without the call, and the wait proves no deadlock.
RANKWATCH_API void rankwatch_hook_begin_wait(uint32_t member, uint8_t operation, uint64_t sequence,
                                             int peer, int tag, uint64_t site, bool certain);

RANKWATCH_API void rankwatch_hook_end_wait(int failed);

}  // extern "C"

#endif  // COLLECTIVES_RECORDER_HOOK_H_
