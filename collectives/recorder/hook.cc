// What the PyTorch hook calls, through ctypes. It is installed with this library, so unlike
// rankwatch.h this is no promise to anyone else.

#include <cstring>

#include "collectives/recorder/definitions.h"
#include "collectives/recorder/gate.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"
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

RANKWATCH_API uint32_t rankwatch_hook_join(uint64_t communicator, int rank, int size) {
  Session* session = Session::Get();
  return session ? recorder::Join(*session, communicator, rank, size, /*local_rank=*/0) : 0;
}

RANKWATCH_API void rankwatch_hook_leave(uint32_t member) {
  if (Session* session = Session::Get()) recorder::Leave(*session, member);
}

RANKWATCH_API void rankwatch_hook_device(uint32_t member, int gpu) {
  if (Session* session = Session::Get()) recorder::RecordDevice(*session, member, gpu);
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

// `record` is a journal::Call and what follows it.
RANKWATCH_API uint64_t rankwatch_hook_call(const char* record, size_t bytes) {
  Session* session = Session::Get();
  journal::Call call;
  if (session == nullptr || bytes < sizeof call) return 0;
  std::memcpy(&call, record, sizeof call);
  return recorder::RecordCall(*session, call, {record + sizeof call, bytes - sizeof call});
}

RANKWATCH_API void rankwatch_hook_await(uint32_t member, uint64_t sequence) {
  if (Session* session = Session::Get()) recorder::Await(*session, member, sequence);
}

RANKWATCH_API void rankwatch_hook_gate() {
  if (Session* session = Session::Get()) recorder::PassGate(*session);
}

RANKWATCH_API void rankwatch_hook_start_step() {
  recorder::ThreadState::Get().StartStep();
  if (Session* session = Session::Get()) recorder::RecordMark(*session, recorder::kStepMark);
}

RANKWATCH_API void rankwatch_hook_note(uint32_t kind, const char* text, size_t bytes) {
  if (Session* session = Session::Get()) {
    recorder::RecordNote(*session, recorder::NoteKind{kind}, {text, bytes});
  }
}

}  // extern "C"
