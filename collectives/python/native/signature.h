// What the ranks of a call must agree on, from its arguments.

#ifndef COLLECTIVES_PYTHON_NATIVE_SIGNATURE_H_
#define COLLECTIVES_PYTHON_NATIVE_SIGNATURE_H_

#include <cstdint>
#include <span>

#include "collectives/journal/format.h"
#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// An operators.Plan: where an operator has each of its arguments, or -1.
struct Operator {
  enum class Form { kNoData, kOneTensor, kCoalesced, kGather, kScatter, kAllToAll, kSplitRows };

  static Operator From(PyObject* plan);

  uint8_t operation;
  Form form;
  int own;     // What the rank sends, or in a scatter what it receives.
  int others;  // The other side, if its sizes may differ by peer.
  int own_rows, other_rows;
  int group, reduce_op, peer, tag, async_op;
};

// The first tensor of what the rank sends, borrowed; or None.
PyObject* FirstTensor(const Operator& op, PyObject* args);

// As journal::Call has it, for a tensor whose shape is in `call`. Zero if it has no one order.
uint32_t DimOrder(PyObject* tensor, const journal::Call& call);

class Signature {
 public:
  // Fills in all of `call` that comes from the arguments, but for its reduction.
  Signature(const Operator& op, PyObject* args, int64_t ranks, journal::Call& call);
  Signature(const Signature&) = delete;
  ~Signature() { PyMem_Free(by_peer_.data()); }

  // The counts sent to each peer, then those received, if they differ.
  std::span<const uint64_t> by_peer() const { return uneven_ ? by_peer_ : std::span<uint64_t>(); }

 private:
  void Plain(PyObject* tensors, Py_ssize_t count);
  void WithEachPeer(PyObject* own, PyObject* others, bool sends_own);
  void AllToAll(PyObject* sent, PyObject* received);
  void SplitRows(const Operator& op, PyObject* args, int64_t ranks);

  void SetType(PyObject* tensor);
  void MeetTypes(PyObject* tensors, Py_ssize_t count);
  uint64_t Count(PyObject* tensor, bool keep_shape = false);
  bool Reserve(Py_ssize_t counts);
  void Settle();

  journal::Call& call_;
  Ref type_;
  std::span<uint64_t> by_peer_;
  bool uneven_ = false;
};

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_SIGNATURE_H_
