#include "collectives/python/native/values.h"

#include <cuda_runtime_api.h>

#include <cstdint>

#include "collectives/python/native/links.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::python {
namespace {

constexpr uint64_t kMaxElements = 1024;
constexpr uint64_t kMaxCopies = 256;
constexpr uint64_t kCopyBytes = kMaxElements * sizeof(double);

// A NaN in every type, which no arithmetic gives. A place in the ring is filled with it, and a
// copy has arrived when none is left. That saves a CUDA event for each call.
constexpr uint16_t kNotArrived = 0x7ff5;

// Floating-point values, of which only the top 16 bits are read: those hold the exponent.
struct Values {
  volatile uint16_t* words;
  uint64_t count;
  uint64_t words_each;
  uint16_t exponent;

  volatile uint16_t& Top(uint64_t i) const { return words[(i + 1) * words_each - 1]; }

  // Returns `count` if there is none.
  template <typename Test>
  uint64_t First(Test test) const {
    uint64_t i = 0;
    while (i < count && !test(Top(i))) ++i;
    return i;
  }
};

struct Summands {
  Values values;
  Waitable wait;
  int64_t step;
  uint64_t address;  // Of the tensor.
  PyObject* keys;
  PyObject* rows;
};

// The copies that are on their way, each to its place in a ring of pinned memory.
struct Copies {
  char* ring;
  decltype(&cudaMemcpyAsync) copy;  // Null if PyTorch does not show its CUDA runtime.
  uint64_t started, checked;
  Summands pending[kMaxCopies];
};

constinit Copies copies = {};

Values OfType(uint8_t data_type) {
  switch (data_type) {
    case recorder::kF16:
      return {.words_each = 1, .exponent = 0x7c00};
    case recorder::kBf16:
      return {.words_each = 1, .exponent = 0x7f80};
    case recorder::kF32:
      return {.words_each = 2, .exponent = 0x7f80};
    case recorder::kF64:
      return {.words_each = 4, .exponent = 0x7ff0};
    default:
      return {};
  }
}

uint64_t FirstNonFinite(const Values& values) {
  return values.First([&](uint16_t top) { return (top & values.exponent) == values.exponent; });
}

void Report(const Summands& found, uint64_t index) {
  CallHook("report_non_finite"_link, found.wait.ToPython(), Number(found.step), found.keys,
           found.rows, Unsigned(found.address), Unsigned(index), Unsigned(found.values.count));
}

void InspectOnHost(Summands summands, PyObject* tensor, bool dense) {
  const Ref copy = dense ? Ref() : CallHook("dense_copy"_link, tensor);
  if (copy == Py_None) return;
  const uint64_t address = dense ? summands.address : ToUnsigned(CallMethod(copy, "data_ptr"_name));
  if (Failed()) return;
  summands.values.words = ToPointer<uint16_t*>(address);
  const uint64_t index = FirstNonFinite(summands.values);
  if (index == summands.values.count) return;
  const Ref rows = Get("labels"_link, "rows"_name);
  summands.rows = rows;
  Report(summands, index);
}

void StartCopy(Summands summands, PyObject* tensor, bool dense, int gpu) {
  if (copies.ring == nullptr) {
    const Ref addresses = CallHook("pinned_ring"_link, Number(kMaxCopies), Number(kCopyBytes));
    if (addresses == Py_None) return;
    copies.copy = ToPointer<decltype(copies.copy)>(ToUnsigned(Item(addresses, 1)));
    copies.ring = ToPointer<char*>(ToUnsigned(Item(addresses, 0)));
  }
  CheckCopies();
  const Ref rows = Get("labels"_link, "rows"_name);
  // The default stream is that of the current device.
  const bool direct = dense && copies.copy != nullptr && ToNumber(Call("current_gpu"_link)) == gpu;
  auto* stream = ToPointer<cudaStream_t>(ToUnsigned(Call("current_stream"_link, Number(gpu))));
  if (Failed() || copies.started - copies.checked == kMaxCopies) return;

  const uint64_t place = copies.started++ % kMaxCopies;
  Summands& pending = copies.pending[place] = summands;
  pending.keys = Share(summands.keys).release();
  pending.rows = Share(rows).release();
  Values& values = pending.values;
  void* to = copies.ring + place * kCopyBytes;
  values.words = static_cast<uint16_t*>(to);
  for (uint64_t i = 0; i < values.count; ++i) values.Top(i) = kNotArrived;
  const bool started = direct ? copies.copy(to, ToPointer<void*>(summands.address),
                                            values.count * values.words_each * 2,
                                            cudaMemcpyDeviceToHost, stream) == cudaSuccess
                              : IsTrue(CallHook("copy_to_ring"_link, Unsigned(place), tensor));
  if (!started) values.count = 0;
}

}  // namespace

void InspectSummands(const journal::Call& call, const Waitable& wait, PyObject* keys,
                     PyObject* tensor, Memory memory) {
  Values values = OfType(call.data_type);
  if (values.words_each == 0 || call.count > kMaxElements || !(memory.on_host || memory.gpu >= 0) ||
      (call.reduction != recorder::kSum && call.reduction != recorder::kAvg) ||
      (call.operation != recorder::kAllReduce && call.operation != recorder::kReduce) ||
      TypeOf(tensor) != "Tensor"_link || Get(tensor, "layout"_name) != "strided"_link) {
    return;
  }
  // In a coalesced call, the count is that of several tensors.
  values.count = ToNumber(CallMethod(tensor, "numel"_name));
  const uint64_t address = ToUnsigned(CallMethod(tensor, "data_ptr"_name));
  const bool dense = values.count == 1 || IsTrue(CallMethod(tensor, "is_contiguous"_name));
  if (Failed() || address == 0 || values.count == 0) return;
  const Summands summands = {values, wait, call.step, address, keys};
  if (memory.on_host) {
    InspectOnHost(summands, tensor, dense);
  } else {
    StartCopy(summands, tensor, dense, memory.gpu);
  }
}

void CheckCopies() {
  while (copies.checked != copies.started && !Failed()) {
    const Summands first = copies.pending[copies.checked % kMaxCopies];
    const Values& values = first.values;
    if (values.First([](uint16_t top) { return top == kNotArrived; }) != values.count) return;
    const uint64_t index = FirstNonFinite(values);
    ++copies.checked;
    const Ref keys(first.keys), rows(first.rows);
    if (index != values.count) Report(first, index);
  }
}

void ForgetCopies() {
  copies.ring = nullptr;
  copies.checked = copies.started;
}

}  // namespace rankwatch::python
