#ifndef COLLECTIVES_PYTHON_NATIVE_CACHE_H_
#define COLLECTIVES_PYTHON_NATIVE_CACHE_H_

#include <cstddef>
#include <cstdint>

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// Folds one more word into a key. It cannot map two words to one key.
constexpr uint64_t Fold(uint64_t key, uint64_t word) {
  key = (key ^ word) * 0x9e3779b97f4a7c15;
  return key ^ key >> 32;
}

// What Python has worked out, by a key of 64 bits. It empties itself when it is half full. The GIL
// guards it.
template <size_t kSlots>
class Cache {
 public:
  Ref Find(uint64_t key) { return Share(SlotOf(key).value); }

  // Returns `value`, which is null after a failure.
  Ref Keep(uint64_t key, Ref value) {
    if (value == nullptr) return value;
    if (size_ >= kSlots / 2) Clear();
    Slot& slot = SlotOf(key);
    size_ += slot.value == nullptr;
    slot.key = key;
    const Ref replaced(std::exchange(slot.value, Share(value).release()));
    return value;
  }

  void Clear() {
    size_ = 0;
    for (Slot& slot : slots_) Py_CLEAR(slot.value);
  }

 private:
  struct Slot {
    uint64_t key;
    PyObject* value;
  };

  Slot& SlotOf(uint64_t key) {
    size_t index = Fold(key, 0) % kSlots;
    while (slots_[index].value != nullptr && slots_[index].key != key) index = (index + 1) % kSlots;
    return slots_[index];
  }

  Slot slots_[kSlots] = {};
  size_t size_ = 0;
};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_CACHE_H_
