#include "rankwatch/rankwatch.h"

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
  if (session != nullptr) recorder::PassGate(*session);
  ThreadState::Get().StartStep();
  if (session != nullptr) recorder::RecordMark(*session, recorder::kStepMark);
}

void rankwatch_before_update() {
  if (Session* session = Session::Get()) {
    const bool checked = recorder::PassGate(*session);
    recorder::RecordMark(*session, checked ? recorder::kCheckedUpdate : recorder::kUncheckedUpdate);
  }
}

void rankwatch_note(const char* text) {
  Session* session = Session::Get();
  if (session != nullptr && text != nullptr) {
    recorder::RecordNote(*session, recorder::kUserNote, text);
  }
}
