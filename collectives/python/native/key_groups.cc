#include "collectives/python/native/key_groups.h"

namespace rankwatch::python {
namespace {

constexpr Py_ssize_t kMaxKeys = 4096;

constinit PyObject* reduced = nullptr;  // The set of keys that have gone to any communicator.
constinit Py_hash_t last_key = 0;

}  // namespace

bool NoteKey(PyObject* key, PyObject* keys, PyObject* communicator) {
  if (reduced == nullptr) reduced = PySet_New(nullptr);
  const Ref turns = Get(communicator, "key_turns"_name);
  if (Failed()) return false;
  const auto turns_of = [&](PyObject* each) {
    PyObject* count = Find(turns, each);
    return count != nullptr ? ToNumber(count) : -1;
  };

  // Only none, one and more than one are told apart.
  const Py_hash_t hash = PyObject_Hash(key);
  const bool new_turn = std::exchange(last_key, hash) != hash || Size(keys) == 1;
  const int64_t before = turns_of(key);
  if (before < 2 && (PySet_Size(reduced) < kMaxKeys || PySet_Contains(reduced, key) > 0)) {
    PySet_Add(reduced, key);
    PyDict_SetItem(turns, key, Number(std::max<int64_t>(before, 0) + new_turn));
  }

  // Until the loop has come round, nothing shows where its later keys go.
  bool known = before > 1 || IsTrue(Get(communicator, "is_world"_name));
  if (known && PyDict_Size(turns) == PySet_Size(reduced)) return true;
  for (Py_ssize_t i = 0; i < Size(keys); ++i) {
    const int64_t count = turns_of(Item(keys, i));
    if (count < 0 && PySet_Contains(reduced, Item(keys, i)) != 0) return false;
    known |= count > 1;
  }
  return known;
}

void ForgetKeyGroups() {
  Py_CLEAR(reduced);
  last_key = 0;
}

}  // namespace rankwatch::python
