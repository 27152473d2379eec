// The journal: the memory that a watched process shares with its agent.
//
//   +--------+---------------------------------------------------------------+
//   | Header | ring:  ...zeros... [entry][entry][entry being written] ...    |
//   +--------+--------------------^tail----------------------------^head-----+
//
//   entry:  | u32 payload bytes | u32 Type | payload, padded to 8 bytes |
//
// Any thread of the process writes; the agent reads. A writer reserves room by advancing `head`,
// copies the payload (which may wrap), then stores the entry's first word with release order. That
// word is zero until then, because the reader zeroes what it has consumed before advancing `tail`.
// A full ring drops the entry and counts it.
//
// What is a state and not an event is in the header, where a full ring cannot lose it and where it
// costs the agent nothing until it looks: the waits that stand now, and answers about stacks.
//
// The memory is a sealed memfd, which the process hands to the agent over a socket (channel.h). It
// outlives a SIGKILL, and takes no room on a disk or in /dev/shm. It is never stored, and both
// sides come from one installation, so only one version is read.

#ifndef COLLECTIVES_JOURNAL_FORMAT_H_
#define COLLECTIVES_JOURNAL_FORMAT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rankwatch::journal {

inline constexpr uint64_t kMagic = 0x364c4e524a5752;  // "RWJRNL6"
inline constexpr size_t kDefaultRingBytes = size_t{4} << 20;
inline constexpr size_t kMaxPayloadBytes = size_t{512} << 10;

// A member is one rank's place in one communicator. Its id is a slot and the slot's generation, so
// that a late word about a destroyed communicator does not apply to its successor. Zero is no id.
using MemberId = uint32_t;
inline constexpr uint32_t kMaxMembers = 4096;
constexpr uint32_t SlotOf(MemberId member) { return member % kMaxMembers; }

enum class GateState : uint32_t {
  kChecking,  // Hold a rank until its calls are verified.
  kOpen,      // Nobody is verifying; do not hold.
  kClosed,    // The job is about to be stopped; hold.
};

// `sequence` is stored first, then `member` with release order.
struct VerifiedCall {
  std::atomic<MemberId> member;
  std::atomic<uint64_t> sequence;
};

// A call that is waited for.
struct Awaited {
  uint64_t sequence;
  MemberId member;
  int32_t peer;
  int32_t tag;
  uint8_t operation;
  uint8_t behind;      // As in proto::Wait::behind.
  uint8_t connecting;  // As in proto::AwaitedCall.
  uint8_t reserved;
  bool operator==(const Awaited&) const = default;
};

inline constexpr uint32_t kMaxAwaited = 64;
inline constexpr uint32_t kWaitSlots = 256;

// Calls beyond kMaxAwaited are left out, which can hide a wait but not make one up.
struct Wait {
  uint64_t id;
  uint64_t lane;
  uint64_t site;
  int64_t step;
  uint32_t state;
  uint32_t count;  // Zero if there is no wait.
  Awaited calls[kMaxAwaited];
};

// Belongs to one thread or stream. `version` is odd while `wait` is being changed.
struct alignas(64) WaitSlot {
  std::atomic<bool> taken;
  std::atomic<uint32_t> version;
  Wait wait;
};

// The agent advances `asked`, a futex. The process writes its answer, then stores the number that
// it saw in `answered` with release order.
struct Question {
  std::atomic<bool> listening;
  std::atomic<uint32_t> asked;
  std::atomic<uint32_t> answered;
};

// Under --rescue. The agent or the process asks once, and a thread of the process then saves.
struct Rescue {
  enum State : uint32_t { kNothingToSave, kReady, kAsked, kUnderWay, kOver };

  std::atomic<uint32_t> state;  // A futex.
  // From the agent: the first step whose update a finding puts in doubt, plus one; or zero.
  std::atomic<uint64_t> doubted_from;
};

// Enough of a thread to unwind its stack elsewhere.
struct ThreadSnapshot {
  static constexpr int kFramePointer = 6, kStackPointer = 7, kProgramCounter = 16;

  int32_t tid;
  uint32_t all_registers;  // Otherwise only the stack pointer and the program counter are known.
  uint64_t registers[17];  // By their DWARF numbers on x86-64.
  int64_t system_call;     // That the thread is blocked in, or -1.
  uint64_t arguments[6];
  uint64_t stack_bytes;  // Zero if the thread could not be read.
  char stack[256 << 10];
};

struct Header {
  // Written once by the process, before the agent has the memory.
  uint64_t magic;
  int32_t launcher_rank;  // -1 when no launcher gave one.
  int32_t launcher_size;
  int32_t launcher_nodes;
  uint32_t attempt;  // Restarts so far and restarts allowed, from an elastic launcher.
  uint32_t max_restarts;
  bool repairs;

  // Written by the process. Offsets only grow; the ring's size is a power of two.
  alignas(64) std::atomic<uint64_t> head;
  std::atomic<uint64_t> dropped;
  std::atomic<int32_t> exit_status;  // Plus one, once exit() has been called.
  WaitSlot waits[kWaitSlots];
  // By slot: the call that a gate last needed. It is stored before the gate rings the bell.
  std::atomic<uint64_t> awaited[kMaxMembers];

  // Written by the agent.
  alignas(64) std::atomic<uint64_t> tail;  // Release, after zeroing.
  std::atomic<GateState> gate_state;
  // A futex, advanced after a change to the state or to `verified`. The process advances it too, to
  // wake a thread of its own.
  std::atomic<uint32_t> gate_epoch;
  std::atomic<uint32_t> agent_beats;  // Advanced several times a second while the agent runs.
  std::atomic<bool> speaks;           // This is the process that says so if the agent dies.
  VerifiedCall verified[kMaxMembers];

  // The stacks of Python's threads, as JSON in the form of `py-spy dump --json`.
  Question python_question;
  uint32_t python_bytes;
  char python_stacks[256 << 10];

  Rescue rescue;

  // The agent sets `may_signal` and `snapshot.tid` before it asks.
  Question native_question;
  bool may_signal;
  ThreadSnapshot snapshot;
};

enum class Type : uint32_t {
  kDefinition = 1,
  kJoin,
  kLeave,
  kAlias,
  kDevice,
  kCall,
  kMark,
  kNote,
  kGroup,
  kFailedWait,
  kRaised,
  kNonFinite,
  kReplica,
};

// Fields that name an enum of proto/events.proto hold its numbers. Times are CLOCK_MONOTONIC.

enum class DefinitionKind : uint32_t {
  kKeys,        // Keys, each ended by NUL.
  kNativeSite,  // The object's path and a decimal offset, each ended by NUL.
  // File, decimal line, function and optionally via, rank test and proto::Path as JSON, likewise.
  kSourceSite,
};

// Followed by the text. `id` is a hash of the text, so it is the same in every process.
struct Definition {
  uint64_t id;
  DefinitionKind kind;
  uint32_t reserved;
};

// May be followed by each member's global rank, as an i32.
struct Join {
  uint64_t time_ns;
  uint64_t communicator;
  MemberId member;
  int32_t rank;
  int32_t size;
  uint32_t local_rank;  // Which of the process's ranks this is.
  uint64_t native;
};

// Followed by one i32 for each member.
struct Group {
  uint64_t time_ns;
  uint64_t id;
  uint64_t site;
  int32_t rank;
  int32_t world_size;
  int64_t connecting;
};

struct Leave {
  uint64_t time_ns;
  uint64_t member;
};

// The ranks that a communicator grows by know it by another id than its old ranks do.
struct Alias {
  uint64_t time_ns;
  uint64_t alias;
  uint64_t communicator;
};

struct Device {
  MemberId member;
  int32_t gpu;
  uint64_t identity;
  uint64_t followed;
};

// When sizes differ by peer, followed by one u64 count per peer for what is sent, then the same
// for what is received.
struct Call {
  uint64_t time_ns;
  uint64_t sequence;
  uint64_t count;
  uint64_t key;   // Ids of definitions, or zero.
  uint64_t keys;  //
  uint64_t site;  //
  uint64_t lane;
  int64_t step;
  MemberId member;
  uint32_t thread;
  int32_t peer;
  int32_t tag;
  uint8_t operation;
  uint8_t data_type;
  uint8_t reduction;
  uint8_t key_origin;
  uint8_t discarded;
  uint8_t dimensions;  // Zero if the shape is unknown.
  uint8_t keys_remembered;
  uint8_t after_capture : 1;
  uint8_t at_most : 1;
  uint32_t shape[5];
  // As in proto::Signature: four bits for each dimension plus one, the outermost lowest.
  uint32_t dim_order;
};

struct Mark {
  uint64_t time_ns;
  int64_t step;
  uint32_t thread;
  uint32_t kind;
  uint64_t loading_ns;
  uint64_t compute_ns;
  uint64_t waiting_ns;
  uint64_t gpu_ns;
};

// Followed by the text.
// By kind, the text is several fields with zero bytes between them:
//   EMPTY_INPUT                        the name, then each size of its shape
//   UNUSED_PARAMETERS, FEWER_OUTPUTS,
//   ZEROS_FOR_KEYS, ZEROS_FOR_GRADIENTS  how many names are left out, then the names
//   RESCUED                            the step, then the path
//   SAMPLES                            a name and its value, in turn
struct Note {
  uint64_t time_ns;
  int64_t step;
  uint32_t thread;
  uint32_t kind;
  uint64_t site;
};

// Followed by the text.
struct Raised {
  uint64_t time_ns;
  uint64_t site;
  uint8_t uncaught;
  uint8_t from_backend;
  uint8_t interrupt;
  uint8_t reserved[5];
};

struct FailedWait {
  uint64_t time_ns;
  Wait wait;
};

struct NonFinite {
  uint64_t time_ns;
  int64_t step;
  uint64_t sequence;
  uint64_t key;
  uint64_t site;
  uint64_t member;
};

// Followed by u64s. For each part: its kind, number and names, how many values it has, and those.
struct Replica {
  uint64_t time_ns;
  int64_t step;
  uint64_t model;
  uint64_t sequence;
  uint64_t repeat;
  uint64_t site;
  uint64_t member;
};

constexpr size_t EntryBytes(size_t payload_bytes) { return 8 + (payload_bytes + 7) / 8 * 8; }

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_FORMAT_H_
