// What the PyTorch hook calls. It is installed with this library, so unlike rankwatch.h this is no
// promise to anyone else.

#include "collectives/recorder/hook.h"

#include <algorithm>
#include <cstring>

#include "collectives/journal/futex.h"
#include "collectives/recorder/definitions.h"
#include "collectives/recorder/gate.h"
#include "collectives/recorder/hooked_calls.h"
#include "collectives/recorder/lock.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/responder.h"
#include "collectives/recorder/thread_state.h"
#include "collectives/recorder/waits.h"
#include "rankwatch/rankwatch.h"

namespace journal = rankwatch::journal;
namespace recorder = rankwatch::recorder;
using recorder::Session;

extern "C" {

// Returns whether an agent is watching. From now on the wrapper leaves PyTorch's calls to the hook.
RANKWATCH_API int rankwatch_hook_open() {
  Session* session = Session::Open();
  if (session != nullptr) session->hook_has_pytorch = true;
  return session != nullptr;
}

RANKWATCH_API uint32_t rankwatch_hook_join(uint64_t communicator, int rank, int size,
                                           const char* global_ranks, size_t bytes) {
  Session* session = Session::Get();
  if (session == nullptr) return 0;
  return recorder::Join(*session, communicator, rank, size, /*local_rank=*/0,
                        {global_ranks, bytes});
}

RANKWATCH_API void rankwatch_hook_leave(uint32_t member) {
  if (Session* session = Session::Get()) recorder::Leave(*session, member);
}

RANKWATCH_API void rankwatch_hook_group(uint64_t id, int rank, int world_size, uint64_t site,
                                        int connecting, const char* members, size_t count) {
  if (Session* session = Session::Get()) {
    const journal::Group group = {recorder::NowNs(), id, site, rank, world_size, connecting};
    session->journal.Append(journal::Type::kGroup, group, {members, count * sizeof(int32_t)});
  }
}

RANKWATCH_API uint64_t rankwatch_hook_define(uint32_t kind, const char* text, size_t bytes) {
  Session* session = Session::Get();
  return session ? recorder::DefineText(*session, journal::DefinitionKind{kind}, {text, bytes}) : 0;
}

uint64_t rankwatch_hook_call(journal::Call* given, const uint64_t* by_peer, size_t counts,
                             bool on_nccl, bool connecting) {
  Session* session = Session::Get();
  if (session == nullptr) return 0;
  journal::Call& call = *given;
  const bool runs = call.discarded == 0 && call.after_capture == 0;
  const uint64_t sequence = recorder::RecordCall(
      *session, call, {reinterpret_cast<const char*>(by_peer), counts * sizeof *by_peer});
  recorder::Awaited awaited = recorder::AwaitedCall(call, sequence);
  if (runs && on_nccl && recorder::IsTransfer(call.operation)) {
    recorder::HookedCalls::Get().AddTransfer(awaited, call.site);
  }
  awaited.connecting = connecting;
  recorder::BeginWait(*session, connecting ? recorder::kBlocked : recorder::kPresumed,
                      {&awaited, runs ? 1u : 0u}, call.site);
  return sequence;
}

// Takes the place of the calls that DDP did not make, and returns its sequence number.
RANKWATCH_API uint64_t rankwatch_hook_unsent_gradients(uint32_t member, uint64_t site) {
  journal::Call call = {.site = site,
                        .member = member,
                        .operation = recorder::kUnsentGradients,
                        .key_origin = recorder::kDescriptive};
  Session* session = Session::Get();
  return session != nullptr ? recorder::RecordCall(*session, call) : 0;
}

void rankwatch_hook_begin_wait(uint32_t member, uint8_t operation, uint64_t sequence, int peer,
                               int tag, uint64_t site, bool certain) {
  const recorder::Awaited awaited = {sequence, member, peer, tag, operation};
  if (Session* session = Session::Get()) {
    recorder::BeginWait(*session, certain ? recorder::kBlocked : recorder::kPresumed, {&awaited, 1},
                        site);
  }
}

void rankwatch_hook_end_wait(int failed) {
  if (Session* session = Session::Get()) recorder::EndWait(*session, failed != 0);
}

RANKWATCH_API void rankwatch_hook_await(uint32_t member, uint64_t sequence) {
  if (Session* session = Session::Get()) recorder::Await(*session, member, sequence);
}

// The number that the member's next collective will have.
RANKWATCH_API uint64_t rankwatch_hook_next_call(uint32_t member) {
  Session* session = Session::Get();
  return session != nullptr ? session->members[journal::SlotOf(member)].collectives + 1 : 0;
}

RANKWATCH_API uint64_t rankwatch_hook_verified(uint32_t member) {
  Session* session = Session::Get();
  return session != nullptr ? session->journal.Verified(member) : 0;
}

RANKWATCH_API void rankwatch_hook_gate() {
  if (Session* session = Session::Get()) recorder::PassGate(*session);
}

RANKWATCH_API void rankwatch_hook_start_step() {
  recorder::ThreadState::Get().StartStep();
  if (Session* session = Session::Get()) recorder::RecordMark(*session, recorder::kStep);
}

RANKWATCH_API void rankwatch_hook_mark(uint8_t kind) {
  if (Session* session = Session::Get()) recorder::RecordMark(*session, recorder::MarkKind{kind});
}

RANKWATCH_API void rankwatch_hook_non_finite(uint32_t member, uint64_t sequence, int64_t step,
                                             uint64_t key, uint64_t site) {
  if (Session* session = Session::Get()) {
    recorder::RecordNonFinite(*session, member, sequence, step, key, site);
  }
}

RANKWATCH_API int64_t rankwatch_hook_step() { return recorder::ThreadState::Get().step(); }

RANKWATCH_API void rankwatch_hook_replica(uint32_t member, uint64_t model, uint64_t sequence,
                                          uint64_t repeat, int64_t step, uint64_t site,
                                          const char* parts, size_t bytes) {
  if (Session* session = Session::Get()) {
    const journal::Replica replica = {
        recorder::NowNs(), step, model, sequence, repeat, site, member};
    session->journal.Append(journal::Type::kReplica, replica, {parts, bytes});
  }
}

RANKWATCH_API void rankwatch_hook_raised(const char* text, size_t bytes, uint64_t site,
                                         bool uncaught, bool from_backend, bool interrupt) {
  if (Session* session = Session::Get()) {
    const journal::Raised raised = {recorder::NowNs(), site, uncaught, from_backend, interrupt};
    session->journal.Append(journal::Type::kRaised, raised, {text, bytes});
  }
}

// Blocks until the agent wants Python's stacks, and returns the number to answer with.
RANKWATCH_API uint32_t rankwatch_hook_next_question() {
  Session& session = *Session::Get();
  {
    const recorder::Lock lock(session.members_mutex);
    recorder::StartResponder(session);
  }
  journal::Question& question = session.journal.header().python_question;
  question.listening = true;
  while (question.asked == question.answered) {
    journal::WaitForChange(question.asked, question.answered, INT64_MAX / 2);
  }
  return question.asked;
}

RANKWATCH_API void rankwatch_hook_answer(uint32_t asked, const char* text, size_t bytes) {
  journal::Header& header = Session::Get()->journal.header();
  header.python_bytes = std::min(bytes, sizeof header.python_stacks);
  std::memcpy(header.python_stacks, text, header.python_bytes);
  header.python_question.answered.store(asked, std::memory_order_release);
}

RANKWATCH_API void rankwatch_hook_note(uint8_t kind, const char* text, size_t bytes,
                                       uint64_t site) {
  if (Session* session = Session::Get()) {
    recorder::RecordNote(*session, recorder::NoteKind{kind}, {text, bytes}, site);
  }
}

}  // extern "C"
