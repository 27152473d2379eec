#include "collectives/python/native/digests.h"

#include <algorithm>

#include "collectives/python/native/links.h"
#include "collectives/python/native/sums.h"

namespace rankwatch::python {
namespace {

// A dense tensor of no subclass, whose elements are in memory as they are.
class Dense {
 public:
  // Any other value is taken to have no elements.
  explicit Dense(PyObject* tensor) : tensor_(tensor) {
    const auto has = [&](PyObject* name) { return IsTrue(Get(tensor, name)); };
    const auto ask = [&](PyObject* name) { return ToNumber(CallMethod(tensor, name)); };
    if (Failed() || (TypeOf(tensor) != "Tensor"_link && TypeOf(tensor) != "Parameter"_link) ||
        Get(tensor, "layout"_name) != "strided"_link || has("is_nested"_name) ||
        has("is_quantized"_name) || ask("is_conj"_name) || ask("is_neg"_name)) {
      return;
    }
    const bool on_gpu = has("is_cuda"_name);
    if (!on_gpu && !has("is_cpu"_name)) return;
    const int64_t elements = ask("numel"_name);
    const bool contiguous = ask("is_contiguous"_name);
    element_bytes_ = ask("element_size"_name);
    // Code that offloads a model may have freed a tensor's memory, and left its shape.
    const int64_t spanned = ask("storage_offset"_name) + (contiguous ? elements : 1);
    const int64_t stored = ToNumber(CallMethod(Call("storage_of"_link, tensor), "nbytes"_name));
    if (stored < spanned * element_bytes_) return;
    if (contiguous && !on_gpu) address_ = ToUnsigned(CallMethod(tensor, "data_ptr"_name));
    shape_ = Get(tensor, "shape"_name);
    if (!Failed()) elements_ = elements;
  }

  int64_t elements() const { return elements_; }
  int64_t Rows(int dimension) const {
    return dimension < Size(shape_) ? ToNumber(Item(shape_, dimension)) : 1;
  }

  // Of some rows along `dimension`, before which each size must be one.
  Ref Digest(int dimension, int64_t start, int64_t count) const {
    const int64_t rows = Rows(dimension);
    if (Failed()) return {};
    if (address_ == 0) {
      return Call("digest_by_operator"_link, tensor_, Number(dimension), Number(start),
                  count < rows ? Number(count) : Share(Py_None));
    }
    const int64_t row_bytes = elements_ / rows * element_bytes_;
    const int64_t bytes_each = std::min<int64_t>(element_bytes_, 8);
    const uint64_t sum = SumIntegers(ToPointer<const void*>(address_ + start * row_bytes),
                                     count * row_bytes / bytes_each, bytes_each);
    return Unsigned(sum + ToUnsigned("DIGEST_OFFSET"_link));
  }

 private:
  PyObject* tensor_;
  Ref shape_;
  int64_t elements_ = 0, element_bytes_ = 0;
  uint64_t address_ = 0;  // Zero unless the elements are side by side on the host.
};

}  // namespace

bool Readable(PyObject* tensor) { return Dense(tensor).elements() > 0; }

Ref DigestRows(PyObject* tensor, int64_t start, int64_t end) {
  const Dense dense(tensor);
  const int64_t count = dense.elements() > 0 ? std::min(end, dense.Rows(0)) - start : 0;
  return Failed() ? Ref() : count > 0 ? dense.Digest(0, start, count) : Number(0);
}

Ref DigestHalves(PyObject* tensor, int64_t max_elements) {
  const Dense dense(tensor);
  if (dense.elements() < 2 || Get(tensor, "dtype"_name) == "boolean"_link) {
    return Ref(NoneUnlessFailed());
  }
  int dimension = 0;
  while (dense.Rows(dimension) == 1 && !Failed()) ++dimension;
  const int64_t rows = dense.Rows(dimension);
  const int64_t half = std::min(std::max(max_elements * rows / dense.elements(), 1L), rows / 2);
  const Ref first = dense.Digest(dimension, 0, half);
  return Tuple(first, dense.Digest(dimension, rows - half, half));
}

}  // namespace rankwatch::python
