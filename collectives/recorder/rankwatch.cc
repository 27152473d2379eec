#include "rankwatch/rankwatch.h"

#include <cmath>
#include <cstdio>
#include <cstring>

#include "collectives/recorder/definitions.h"
#include "collectives/recorder/gate.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace recorder = rankwatch::recorder;
using recorder::Session;
using recorder::ThreadState;

void rankwatch_key(const char* key) {
  if (Session* session = Session::Get()) {
    ThreadState::Get().NextLabel().key = key ? recorder::DefineKeys(*session, {&key, 1}) : 0;
  }
}

void rankwatch_keys(const char* const* keys, size_t count) {
  if (Session* session = Session::Get()) {
    ThreadState::Get().NextLabel().keys = keys ? recorder::DefineKeys(*session, {keys, count}) : 0;
  }
}

void rankwatch_site(const char* file, int line, const char* function) {
  if (Session* session = Session::Get()) {
    ThreadState::Get().NextLabel().site =
        file ? recorder::DefineSourceSite(*session, file, line, function) : 0;
  }
}

void rankwatch_step() {
  Session* session = Session::Get();
  if (session != nullptr && !ThreadState::Get().holds_streams()) recorder::PassGate(*session);
  ThreadState::Get().StartStep();
  if (session != nullptr) recorder::RecordMark(*session, recorder::kStep);
}

void rankwatch_before_update() {
  ThreadState::Get().set_holds_streams(false);
  if (Session* session = Session::Get()) {
    recorder::RecordMark(*session, recorder::UpdateMark(recorder::PassGate(*session)));
  }
}

void rankwatch_note(const char* text) {
  Session* session = Session::Get();
  if (session != nullptr && text != nullptr) {
    recorder::RecordNote(*session, recorder::kUser, text);
  }
}

void rankwatch_loading(int loading) { ThreadState::Get().clock().SetLoading(loading != 0); }

void rankwatch_value(const char* key, double value) {
  Session* session = Session::Get();
  if (session == nullptr || std::isfinite(value)) return;
  ThreadState& thread = ThreadState::Get();
  uint64_t site = thread.NextLabel().site;
  if (site == 0) site = recorder::DefineNativeSite(*session, __builtin_return_address(0));
  recorder::RecordNonFinite(*session, thread.last_member(), /*sequence=*/0, thread.step(),
                            key ? recorder::DefineKeys(*session, {&key, 1}) : 0, site);
}

int rankwatch_repairs() {
  const Session* session = Session::Get();
  return session != nullptr && session->settings.repairs;
}

void rankwatch_repaired(const char* const* keys, size_t count) {
  constexpr size_t kMaxNamed = 6, kMaxKeyBytes = 128;
  Session* session = Session::Get();
  if (session == nullptr || keys == nullptr || count == 0) return;
  // The fields are as in journal::Note.
  char text[32 + kMaxNamed * (kMaxKeyBytes + 1)] = {};
  const size_t named = count < kMaxNamed ? count : kMaxNamed;
  size_t bytes = std::snprintf(text, sizeof text, "%zu", count - named);
  for (size_t i = 0; i < named; ++i) {
    const size_t size = strnlen(keys[i], kMaxKeyBytes);
    std::memcpy(text + bytes + 1, keys[i], size);
    bytes += size + 1;
  }
  recorder::RecordNote(*session, recorder::kZerosForKeys, {text, bytes},
                       ThreadState::Get().NextLabel().site);
}
