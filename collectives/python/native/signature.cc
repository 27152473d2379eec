#include "collectives/python/native/signature.h"

#include <algorithm>
#include <iterator>
#include <type_traits>

#include "collectives/python/native/links.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::python {
namespace {

using Form = Operator::Form;

bool IsList(PyObject* value) { return !Failed() && (PyList_Check(value) || PyTuple_Check(value)); }

// A lone tensor counts as a list of one.
Py_ssize_t Length(PyObject* tensors) { return IsList(tensors) ? Size(tensors) : 1; }
PyObject* At(PyObject* tensors, Py_ssize_t i) {
  return IsList(tensors) ? Item(tensors, i) : tensors;
}

}  // namespace

Operator Operator::From(PyObject* plan) {
  const auto number = [&](PyObject* name) -> int { return ToNumber(Get(plan, name)); };
  PyObject* const forms[] = {"no data"_name, "one tensor"_name, "coalesced"_name, "gather"_name,
                             "scatter"_name, "all to all"_name, "split rows"_name};
  const Ref form = Get(plan, "form"_name);
  const auto* found = std::ranges::find_if(
      forms, [&](PyObject* name) { return !Failed() && PyUnicode_Compare(name, form) == 0; });
  if (found == std::end(forms) && !Failed()) PyErr_SetObject(PyExc_ValueError, form);
  return {.operation = static_cast<uint8_t>(number("operation"_name)),
          .form = static_cast<Form>(found - forms),
          .own = number("own"_name),
          .others = number("others"_name),
          .own_rows = number("own_rows"_name),
          .other_rows = number("other_rows"_name),
          .group = number("group"_name),
          .reduce_op = number("reduce_op"_name),
          .peer = number("peer"_name),
          .tag = number("tag"_name),
          .async_op = number("async_op"_name)};
}

PyObject* FirstTensor(const Operator& op, PyObject* args) {
  PyObject* tensors = op.own >= 0 ? Item(args, op.own) : Py_None;
  return Length(tensors) > 0 ? At(tensors, 0) : Py_None;
}

uint32_t DimOrder(PyObject* tensor, const journal::Call& call) {
  if (Get(tensor, "layout"_name) != "strided"_link) return 0;
  const Ref given = CallMethod(tensor, "stride"_name);
  int64_t strides[std::extent_v<decltype(call.shape)>] = {};
  for (int i = 0; i < call.dimensions; ++i) strides[i] = ToNumber(Item(given, i));

  uint32_t order = 0;
  for (int i = 0; i < call.dimensions; ++i) {
    if (call.shape[i] == 1) continue;
    if (call.shape[i] == 0 || strides[i] == 0) return 0;
    int further_out = 0;
    for (int j = 0; j < call.dimensions; ++j) {
      if (j == i || call.shape[j] == 1) continue;
      if (strides[j] == strides[i]) return 0;
      further_out += strides[j] > strides[i];
    }
    order |= (i + 1) << 4 * further_out;
  }
  return order;
}

Signature::Signature(const Operator& op, PyObject* args, int64_t ranks, journal::Call& call)
    : call_(call) {
  call.operation = op.operation;
  // A receive that names no peer takes from any.
  call.peer = op.peer >= 0 ? ToNumber(Item(args, op.peer)) : -(op.operation == recorder::kRecv);
  call.tag = op.tag >= 0 ? ToNumber(Item(args, op.tag)) : 0;
  if (op.form == Form::kNoData) return;

  PyObject* own = Item(args, op.own);
  PyObject* others = op.others >= 0 ? Item(args, op.others) : nullptr;
  SetType(At(own, 0));
  if (op.form == Form::kAllToAll) {
    AllToAll(own, others);
  } else if (op.form == Form::kSplitRows) {
    SplitRows(op, args, ranks);
  } else if (others != nullptr && Size(others) > 0 && Size(Item(others, 0)) > 0) {
    WithEachPeer(At(own, 0), Item(others, 0), op.form == Form::kGather);
  } else {
    Plain(own, op.form == Form::kCoalesced ? Length(own) : 1);
  }
}

void Signature::Plain(PyObject* tensors, Py_ssize_t count) {
  if (count > 1) MeetTypes(tensors, count);
  for (Py_ssize_t i = 0; i < count; ++i) call_.count += Count(At(tensors, i), count == 1);
}

void Signature::WithEachPeer(PyObject* own, PyObject* others, bool sends_own) {
  const Py_ssize_t peers = Size(others);
  MeetTypes(others, peers);
  if (!Reserve(2 * peers)) return;
  std::ranges::fill(by_peer_, Count(own, /*keep_shape=*/true));
  for (Py_ssize_t i = 0; i < peers; ++i) by_peer_[sends_own * peers + i] = Count(Item(others, i));
  Settle();
}

void Signature::AllToAll(PyObject* sent, PyObject* received) {
  const Py_ssize_t sends = Size(sent), receives = Size(received);
  MeetTypes(sent, sends);
  MeetTypes(received, receives);
  if (!Reserve(sends + receives)) return;
  for (Py_ssize_t i = 0; i < sends; ++i) by_peer_[i] = Count(Item(sent, i));
  for (Py_ssize_t i = 0; i < receives; ++i) by_peer_[sends + i] = Count(Item(received, i));
  Settle();
}

void Signature::SplitRows(const Operator& op, PyObject* args, int64_t ranks) {
  PyObject* const tensors[] = {Item(args, op.own), Item(args, op.others)};
  PyObject* const splits[] = {Item(args, op.own_rows), Item(args, op.other_rows)};
  const auto parts = [&](PyObject* rows) { return IsTrue(rows) ? Size(rows) : ranks; };
  MeetTypes(tensors[1], 1);
  if (!Reserve(parts(splits[0]) + parts(splits[1]))) return;
  auto next = by_peer_.begin();
  for (const int side : {0, 1}) {
    const uint64_t count = Count(tensors[side]);
    if (!IsTrue(splits[side])) {
      next = std::fill_n(next, Failed() ? 0 : ranks, count / ranks);
      continue;
    }
    const int64_t rows = ToNumber(Item(Get(tensors[side], "shape"_name), 0));
    for (Py_ssize_t i = 0; i < Size(splits[side]); ++i) {
      *next++ = std::max(ToNumber(Item(splits[side], i)), 0L) * (count / std::max(rows, 1L));
    }
  }
  Settle();
}

// Tensors that have no known type in common are counted in bytes.
void Signature::SetType(PyObject* tensor) {
  type_ = Get(tensor, "dtype"_name);
  PyObject* number = Find("DATA_TYPES"_link, type_);
  call_.data_type = number != nullptr ? ToNumber(number) : int64_t{recorder::kBytes};
}

void Signature::MeetTypes(PyObject* tensors, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (Get(At(tensors, i), "dtype"_name) != type_) call_.data_type = recorder::kBytes;
  }
}

uint64_t Signature::Count(PyObject* tensor, bool keep_shape) {
  const Ref shape = Get(tensor, "shape"_name);
  const Py_ssize_t dimensions = Size(shape);
  keep_shape &= dimensions > 1 && dimensions <= std::ssize(call_.shape);
  uint64_t count = 1;
  for (Py_ssize_t i = 0; i < dimensions; ++i) {
    const uint64_t size = ToNumber(Item(shape, i));
    count *= size;
    keep_shape &= size <= UINT32_MAX;
    if (keep_shape) call_.shape[i] = size;
  }
  if (keep_shape) call_.dimensions = dimensions;
  if (call_.data_type != recorder::kBytes) return count;
  return count * ToNumber(CallMethod(tensor, "element_size"_name));
}

bool Signature::Reserve(Py_ssize_t counts) {
  if (Failed()) return false;
  auto* memory = static_cast<uint64_t*>(PyMem_Malloc(counts * sizeof(uint64_t)));
  if (memory == nullptr) return PyErr_NoMemory() != nullptr;
  by_peer_ = {memory, static_cast<size_t>(counts)};
  return true;
}

// Counts that are all equal are one count.
void Signature::Settle() {
  if (Failed()) return;
  uneven_ = std::ranges::count(by_peer_, by_peer_[0]) != std::ssize(by_peer_);
  call_.count = uneven_ ? 0 : by_peer_[0];
  if (uneven_) call_.dimensions = 0;
}

}  // namespace rankwatch::python
