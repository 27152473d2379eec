#include "collectives/recorder/recorder.h"

#include <algorithm>
#include <cstdlib>

#include "collectives/recorder/lock.h"
#include "collectives/recorder/responder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::recorder {
namespace {

using journal::kMaxMembers;
using journal::Type;

constexpr size_t kMaxNoteBytes = 1024;

Member* Find(Session& session, MemberId id) {
  Member& member = session.members[journal::SlotOf(id)];
  return id != 0 && member.id.load(std::memory_order_acquire) == id ? &member : nullptr;
}

uint64_t NextSequence(Member& member, const Call& call) {
  if (!IsTransfer(call.operation)) {
    // Collectives have an order only if one thread at a time makes them.
    const uint64_t next = member.collectives.load(std::memory_order_relaxed) + 1;
    if (!call.discarded) member.collectives.store(next, std::memory_order_relaxed);
    return next;
  }
  if (call.peer < 0 || call.peer >= member.size) return 0;
  uint64_t& made = member.transfers[call.peer + (call.operation == kSend ? 0 : member.size)];
  return ++std::atomic_ref(made);
}

}  // namespace

MemberId Join(Session& session, uint64_t communicator, int rank, int size, uint32_t local_rank,
              std::string_view global_ranks) {
  if (rank < 0 || rank >= size) return 0;
  const Lock lock(session.members_mutex);
  uint32_t slot = 0;
  while (slot < kMaxMembers && session.members[slot].id != 0) ++slot;
  if (slot == kMaxMembers) {
    RecordNote(session, kNotWatched, "communicators beyond 4,096 at once in one process");
    return 0;
  }

  Member& member = session.members[slot];
  // Freed only now, since a thread may still be in a call when another aborts its communicator.
  std::free(member.transfers);
  member.transfers = static_cast<uint64_t*>(std::calloc(size, 2 * sizeof(uint64_t)));
  member.generation = member.generation % (UINT32_MAX / kMaxMembers) + 1;
  member.size = size;
  member.gpu = -1;
  member.followed = Followed::kNotYet;
  member.captured = false;
  member.meetings = 0;
  member.collectives = 0;
  member.awaited = 0;
  session.journal.header().awaited[slot] = 0;
  const MemberId id = member.generation * kMaxMembers + slot;
  const journal::Join join = {
      NowNs(), communicator, id, rank, size, local_rank, !session.hook_has_pytorch};
  if (member.transfers == nullptr || !session.journal.Append(Type::kJoin, join, global_ranks))
    return 0;
  member.id.store(id, std::memory_order_release);
  session.member_slots_used = std::max(session.member_slots_used.load(), slot + 1);
  // A session that a test made is not the process's, and does not outlive a thread.
  if (&session == Session::Get()) StartResponder(session);
  return id;
}

void Leave(Session& session, MemberId id) {
  const Lock lock(session.members_mutex);
  if (Member* member = Find(session, id)) {
    member->id = 0;
    session.journal.Append(Type::kLeave, journal::Leave{NowNs(), id});
  }
}

bool IsMember(Session& session, MemberId member) { return Find(session, member) != nullptr; }

void RecordAlias(Session& session, uint64_t alias, uint64_t communicator) {
  session.journal.Append(Type::kAlias, journal::Alias{NowNs(), alias, communicator});
}

void RecordDevice(Session& session, MemberId id, int gpu, uint64_t identity) {
  Member* member = Find(session, id);
  if (member == nullptr) return;
  member->gpu = gpu;
  session.journal.Append(Type::kDevice,
                         journal::Device{id, gpu, identity, member->followed == Followed::kYes});
}

void RecordFollowed(Session& session, MemberId id, bool followed) {
  Member* member = Find(session, id);
  const Followed now = followed ? Followed::kYes : Followed::kNo;
  if (member == nullptr || member->followed == now || member->followed == Followed::kNo) return;
  member->followed = now;
  if (member->gpu >= 0) RecordDevice(session, id, member->gpu);
}

bool HasMembers(const Session& session) {
  return std::any_of(session.members, session.members + session.member_slots_used,
                     [](const Member& member) { return member.id != 0; });
}

int DeviceOf(Session& session, MemberId id) {
  const Member* member = Find(session, id);
  return member != nullptr ? member->gpu.load() : -1;
}

uint64_t RecordCall(Session& session, Call& call, std::string_view counts) {
  Member* member = Find(session, call.member);
  if (member == nullptr) return 0;
  ThreadState& thread = ThreadState::Get();
  call.time_ns = thread.CallTimeNs();
  call.thread = thread.id();
  call.step = thread.step();
  thread.set_last_member(call.member);
  if (call.after_capture != 0) member->captured = true;
  call.after_capture = member->captured.load(std::memory_order_relaxed);
  if (call.sequence == 0) call.sequence = NextSequence(*member, call);
  return session.journal.Append(Type::kCall, call, counts) ? call.sequence : 0;
}

uint64_t RecordMeeting(Session& session, MemberId id, Operation operation, uint64_t site) {
  Member* member = Find(session, id);
  if (member == nullptr) return 0;
  Call call = {.sequence = ++member->meetings,
               .site = site,
               .member = id,
               .operation = operation,
               .discarded = 1};
  return RecordCall(session, call);
}

void Await(Session& session, MemberId id, uint64_t sequence) {
  Member* member = Find(session, id);
  if (member == nullptr || sequence <= member->awaited.load(std::memory_order_relaxed)) return;
  member->waiter.store(ThreadState::Get().id(), std::memory_order_relaxed);
  member->awaited.store(sequence, std::memory_order_release);
}

void RecordMark(Session& session, MarkKind kind) {
  ThreadState& thread = ThreadState::Get();
  journal::Mark mark = {NowNs(), thread.step(), thread.id(), kind};
  if (kind == kStep) ThreadState::Get().clock().StartStep(mark);
  session.journal.Append(Type::kMark, mark);
}

void RecordNote(Session& session, NoteKind kind, std::string_view text, uint64_t site) {
  ThreadState& thread = ThreadState::Get();
  session.journal.Append(Type::kNote,
                         journal::Note{NowNs(), thread.step(), thread.id(), kind, site},
                         {text.data(), std::min(text.size(), kMaxNoteBytes)});
}

void RecordNonFinite(Session& session, MemberId member, uint64_t sequence, int64_t step,
                     uint64_t key, uint64_t site) {
  session.journal.Append(Type::kNonFinite,
                         journal::NonFinite{NowNs(), step, sequence, key, site, member});
}

}  // namespace rankwatch::recorder
