#include "collectives/python/native/routes.h"

#include "collectives/python/native/cache.h"
#include "collectives/python/native/links.h"
#include "collectives/python/native/peek.h"

namespace rankwatch::python {
namespace {

// A plan holds its code objects, so their addresses stay their own. So do these.
constinit Cache<8192> owners;  // Each is a code object, and whether it is the user's.
constinit Cache<8192> plans;
constinit Cache<8192> known_keys;
constinit Cache<1024> backward_sites;

enum Holds : uint8_t { kText, kKeys, kObjects };  // As readers.Holds.

bool IsUsers(PyObject* code) {
  if (Failed()) return false;
  Ref owner = owners.Find(Address(code));
  if (owner == nullptr) {
    owner = owners.Keep(Address(code), Tuple(code, CallHook("is_users"_link, code)));
  }
  return Item(owner, 1) == Py_True;
}

bool FoldText(uint64_t& key, PyObject* text) {
  if (text == nullptr || !PyUnicode_CheckExact(text)) return false;
  key = Fold(key, PyObject_Hash(text));
  return true;
}

// Returns false unless `value` is a dictionary with strings for keys, or a sequence of strings.
bool FoldKeys(uint64_t& key, PyObject* value) {
  if (value == nullptr) return false;
  bool plain = true;
  int64_t count = 0;
  const int64_t most = ToNumber("MAX_KEYS"_link);
  const auto fold = [&](PyObject* text, PyObject*) {
    return plain = ++count <= most && FoldText(key, text);
  };
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    for (Py_ssize_t i = 0; plain && i < Size(value); ++i) fold(Item(value, i), nullptr);
  } else if (const Ref entries = Layout(value).Entries(); entries != nullptr) {
    ForEachEntry(entries, fold);
  } else {
    return false;
  }
  key = Fold(key, count);
  return plain;
}

bool FoldObjects(uint64_t& key, PyObject* list) {
  if (list == nullptr || !PyList_CheckExact(list)) return false;
  for (Py_ssize_t i = 0; i < Size(list); ++i) key = Fold(key, Address(Item(list, i)));
  return true;
}

}  // namespace

Route::Route(PyObject* frame) {
  uint64_t key = 0;
  Ref next = Share(frame);
  for (int users = 0; next != nullptr && next != Py_None;) {
    const Ref code = Get(next, "f_code"_name);
    key = Fold(Fold(key, Address(code)), ToNumber(Get(next, "f_lasti"_name)));
    users += IsUsers(code);
    frames_[size_++] = next;
    if (users == kMaxUserFrames || size_ == kMaxFrames) break;
    next = Get(next, "f_back"_name);
  }
  plan_ = plans.Find(key);
  if (plan_ == nullptr) plan_ = plans.Keep(key, CallHook("plan_route"_link, Frames()));
}

uint64_t Route::SiteInBackward(uint64_t of_pass) const {
  if (!IsTrue(Item(plan_, 2))) return site();
  if (site() == 0) return of_pass;
  const uint64_t key = Fold(Fold(0, site()), of_pass);
  Ref joined = backward_sites.Find(key);
  if (joined == nullptr) {
    joined = backward_sites.Keep(
        key, CallHook("site_in_backward"_link, Unsigned(site()), Unsigned(of_pass)));
  }
  return ToUnsigned(joined);
}

Ref Route::Frames() const {
  Ref frames(PyList_New(0));
  for (int i = 0; i < size_; ++i) Append(frames, frames_[i]);
  return frames;
}

bool Route::FoldVariables(uint64_t& key) const {
  PyObject* scopes = Item(plan_, 4);
  if (scopes == Py_None) return false;
  for (Py_ssize_t i = 0; i < Size(scopes); ++i) {
    PyObject* scope = Item(scopes, i);
    const Variables variables(frames_[ToNumber(Item(scope, 0))], IsTrue(Item(scope, 1)));
    PyObject* lookups = Item(scope, 2);
    for (Py_ssize_t j = 0; j < Size(lookups); ++j) {
      PyObject* lookup = Item(lookups, j);
      PyObject* path = Item(lookup, 0);
      Ref value = variables.Read(Item(path, 0), IsTrue(Item(lookup, 1)));
      for (Py_ssize_t k = 1; value != nullptr && k < Size(path); ++k) {
        value = Layout(value).Stored(Item(path, k));
      }
      const int64_t holds = ToNumber(Item(lookup, 2));
      const auto fold = holds == kText ? FoldText : holds == kKeys ? FoldKeys : FoldObjects;
      if (!fold(key, value)) return false;
    }
  }
  return true;
}

Ref Route::ReadKeys(bool reduces) const {
  uint64_t key = Fold(Fold(0, ToNumber(Item(plan_, 0))), reduces);
  const bool repeats = FoldVariables(key);
  if (Ref known = repeats ? known_keys.Find(key) : Ref(); known != nullptr) return known;
  Ref keys = CallHook(Item(plan_, 5), Frames(), Boolean(reduces));
  return repeats ? known_keys.Keep(key, keys) : keys;
}

void Route::ForgetAll() {
  plans.Clear();
  known_keys.Clear();
  backward_sites.Clear();
}

}  // namespace rankwatch::python
