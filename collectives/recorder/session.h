#ifndef COLLECTIVES_RECORDER_SESSION_H_
#define COLLECTIVES_RECORDER_SESSION_H_

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "collectives/journal/format.h"
#include "collectives/journal/writer.h"

namespace rankwatch::recorder {

using journal::MemberId;

// What `rankwatch run` puts in the environment of the command.
struct Settings {
  enum class Check { kAsync, kStep, kOp };

  char agent[65];   // RANKWATCH_AGENT: the name of the agent's sockets.
  Check check;      // RANKWATCH_GATE: step or op. Anything else never holds.
  bool gpu_events;  // RANKWATCH_USE_GPU_EVENTS: on.
  bool repairs;     // RANKWATCH_ADD_ZEROS: on.
};

// Whether CUDA events follow a member's calls. One that they cannot follow settles it.
enum class Followed : uint8_t { kNotYet, kYes, kNo };

struct Member {
  std::atomic<MemberId> id;  // Zero while the slot is free.
  uint32_t generation;
  int32_t size;
  std::atomic<int32_t> gpu;  // -1 until it is known.
  std::atomic<Followed> followed;
  std::atomic<bool> captured;  // One of its calls has gone into a CUDA graph.
  std::atomic<uint64_t> meetings;
  std::atomic<uint64_t> collectives;
  uint64_t* transfers;  // Sends to each peer, then receives from each.

  // The last collective that the rank waited for, and the thread that did. Only that thread's gate
  // holds for it: the peers of a background thread may make their call much later.
  std::atomic<uint64_t> awaited;
  std::atomic<uint32_t> waiter;
};

struct NativeSiteSlot {
  std::atomic<uintptr_t> address;
  std::atomic<uint64_t> id;
};

// Everything that the recorder knows in one process. It starts out as zeroes, and is never freed,
// because other threads go on calling NCCL while a process exits. A forked child gets its own.
struct Session {
  // Returns the session, or null if none has been opened.
  static Session* Get() { return current.load(std::memory_order_acquire); }

  // Opens the session on first use. Returns null if no agent is watching this process.
  static Session* Open();

  static constinit std::atomic<Session*> current;

  // In a forked child, earlier sessions stay reachable, or LeakSanitizer would fail the job.
  Session* inherited;

  Settings settings;
  journal::Writer journal;
  std::atomic<bool> hook_has_pytorch;
  std::atomic<bool> exiting;

  pthread_mutex_t members_mutex;  // Held to take or free a slot.
  std::atomic<uint32_t> member_slots_used;
  bool responding;  // Whether the responder's thread runs. Guarded by `members_mutex`.
  Member members[journal::kMaxMembers];

  // Ids whose definitions are in the journal. An id that is pushed out is only defined again.
  std::atomic<uint64_t> defined[8192];
  NativeSiteSlot native_sites[4096];

  std::atomic<bool> agent_gone;
  // The agent's beats plus one, when a gate last gave up on it. Gates are open until it beats
  // again.
  std::atomic<uint64_t> given_up_at;
};

// An agent that is killed cannot say what goes unchecked, so one of its processes does, once.
void SayIfAgentIsGone(Session& session);

uint64_t NowNs();

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_SESSION_H_
