#include "collectives/python/native/calls.h"

#include "collectives/python/native/cache.h"
#include "collectives/python/native/key_groups.h"
#include "collectives/python/native/links.h"
#include "collectives/python/native/routes.h"
#include "collectives/python/native/values.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::python {
namespace {

// Each is a calls.Place. One whose communicator has left is looked up again.
constinit Cache<512> places;
constinit Cache<4096> bucket_names;

struct Place {
  Ref communicator;
  journal::MemberId member = 0;
  int64_t ranks = 0;
  Memory memory = {};
  Ref nccl;  // Its nccl.Connections, or None.
};

Place FindPlace(PyObject* group, PyObject* tensor, PyObject* frame) {
  const Ref device = tensor == Py_None ? Share(Py_None) : Get(tensor, "device"_name);
  if (Failed()) return {};
  const uint64_t key = Fold(Fold(0, Address(group)), Hash(device));
  const auto member = [](PyObject* found) { return ToNumber(Get(Item(found, 0), "member"_name)); };
  Ref found = places.Find(key);
  journal::MemberId id = found != nullptr ? member(found) : 0;
  if (id == 0) {
    found = CallHook("find_place"_link, group, device, frame);
    if (found == Py_None) return {};
    id = member(places.Keep(key, found));
  }
  const Memory memory = {IsTrue(Item(found, 2)), static_cast<int>(ToNumber(Item(found, 3)))};
  return {Share(Item(found, 0)), id, ToNumber(Item(found, 1)), memory, Share(Item(found, 4))};
}

uint8_t ReductionOf(const Invocation& invocation) {
  Ref number;
  if (invocation.options != nullptr && IsTrue("HASHED_REDUCTIONS"_link)) {
    number = Number(Hash(Get(invocation.options, "reduceOp"_name)));
  } else if (IsTrue("BOXED_REDUCTIONS"_link)) {
    number = CallMethod(Item(invocation.args, invocation.op.reduce_op), "op"_name);
  }
  PyObject* known = number != nullptr ? Find("REDUCTIONS"_link, number) : nullptr;
  return known != nullptr ? ToNumber(known) : int64_t{recorder::kAnyReduction};
}

// Returns a recorder.DefinedKeys. Beside its buckets, DDP reduces a map of the parameters in use.
Ref NameBucket(uint8_t data_type) {
  const int64_t sent = ToNumber(Get("training"_link, "buckets"_name));
  Set("training"_link, "buckets"_name, Number(sent + 1));
  const int64_t number = data_type == recorder::kI32 ? -1 : sent;
  const Ref known = bucket_names.Find(number);
  return known != nullptr ? known
                          : bucket_names.Keep(number, CallHook("name_bucket"_link, Number(number)));
}

// Other calls, and perhaps other backends, copy a tensor element by element first.
bool MovesRawMemory(uint8_t operation, const Place& place) {
  const bool in_place = operation == recorder::kAllReduce || operation == recorder::kReduce ||
                        operation == recorder::kBroadcast;
  if (place.nccl != Py_None) return in_place || recorder::IsTransfer(operation);
  return in_place && IsTrue(Get(place.communicator, "on_gloo"_name));
}

bool Capturing(const Place& place) {
  if (place.memory.gpu >= 0) return IsTrue(Call("is_capturing"_link));
  return IsTrue(CallHook("capturing"_link));
}

void NoteHandledException() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_GetExcInfo(&type, &value, &traceback);
  const Ref parts[] = {Ref(type), Ref(value), Ref(traceback)};
  if (value != nullptr && value != Py_None) CallHook("note_handling"_link, value);
}

bool HasLabel() {
  PyObject* labels = "labels"_link;
  return Get(labels, "next"_name) != Py_None || IsTrue(Get(labels, "blocks"_name));
}

// `keys` is a recorder.DefinedKeys.
void SetKeys(journal::Call& call, PyObject* keys) {
  call.key_origin = ToNumber(Item(keys, 2));
  call.keys_remembered = IsTrue(Item(keys, 3));
  call.key = ToUnsigned(Item(keys, 4));
  call.keys = ToUnsigned(Item(keys, 5));
}

// Returns false if the call is not to be recorded.
bool PlanTransfer(const Invocation& invocation, const Place& place, journal::Call& call,
                  bool& connecting) {
  // Gloo's receive takes any message that fits.
  call.at_most =
      call.operation == recorder::kRecv && IsTrue(Get(place.communicator, "on_gloo"_name));
  if (place.nccl == Py_None && call.tag == 0) return true;
  const Ref plan = CallHook("plan_transfer"_link, place.communicator, invocation.group,
                            Number(call.operation), Number(call.peer), Number(call.tag));
  if (plan == Py_None) return false;
  call.tag = ToNumber(Item(plan, 0));
  call.sequence = ToNumber(Item(plan, 1));
  connecting = IsTrue(Item(plan, 2));
  return true;
}

void SetDimOrder(PyObject* tensor, const Place& place, journal::Call& call) {
  if (call.dimensions > 0 && MovesRawMemory(call.operation, place)) {
    call.dim_order = DimOrder(tensor, call);
  }
}

// Under --repair. Python may first make calls for keys that this rank lacks, or put a longer stack
// of values in the tensor's place. Returns whether it wants to know when the call has been made.
bool Repair(const Invocation& invocation, const Place& place, PyObject* keys, journal::Call& call) {
  const bool proves = call.key_origin <= recorder::kInferred;
  const bool reduces =
      (call.operation == recorder::kAllReduce || call.operation == recorder::kReduce) &&
      invocation.op.form == Operator::Form::kOneTensor;
  if (!invocation.from_python || !proves || !reduces || Capturing(place)) {
    if (IsTrue("unfinished_loops"_link)) CallHook("leave_loops"_link);
    return false;
  }
  const Ref repair = CallHook("before_reduction"_link, place.communicator, invocation.group,
                              Item(invocation.args, invocation.op.own), keys,
                              Tuple(Number(call.operation), Number(call.reduction),
                                    Number(call.peer), Unsigned(call.site)));
  if (repair == Py_None || Failed()) return false;
  SetKeys(call, repair);
  call.count = 0;
  const Signature anew(invocation.op, invocation.args, place.ranks, call);
  SetDimOrder(FirstTensor(invocation.op, invocation.args), place, call);
  return true;
}

// NCCL connects at the first call that needs it, and waits for the peers there.
bool Connects(PyObject* connections) {
  if (IsTrue(Get(connections, "all"_name))) return false;
  Set(connections, "all"_name, Py_True);
  return true;
}

}  // namespace

Ref Waitable::ToPython() const {
  return Tuple(Number(member), Number(operation), Unsigned(sequence), Number(peer), Number(tag),
               Unsigned(site));
}

bool InBackward() { return ToNumber(Call("graph_task"_link)) != -1; }

void Record(const Invocation& invocation, Recorded& recorded) {
  auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (frame == nullptr) frame = Py_None;
  const Ref tensor = Share(FirstTensor(invocation.op, invocation.args));
  const Place place = FindPlace(invocation.group, tensor, frame);
  if (place.member == 0) return;
  recorded.communicator = place.communicator;

  journal::Call call = {.member = place.member};
  const Signature signature(invocation.op, invocation.args, place.ranks, call);
  const std::span by_peer = signature.by_peer();
  // PyTorch is about to refuse it.
  if (!by_peer.empty() && std::ssize(by_peer) != 2 * place.ranks) return;
  SetDimOrder(tensor, place, call);

  const Route route(frame);
  const bool backward = InBackward();
  PyObject* training = "training"_link;
  call.site = backward ? route.SiteInBackward(ToUnsigned(Get(training, "backward_site"_name)))
                       : route.site();
  if (backward && Find("autograd_threads"_link, Unsigned(PyThread_get_thread_ident())) == nullptr) {
    CallHook("note_autograd_thread"_link);
  }
  NoteHandledException();

  const bool transfer = recorder::IsTransfer(call.operation), labelled = HasLabel();
  const bool bucket = backward && call.operation == recorder::kAllReduce && !labelled &&
                      !invocation.from_python && IsTrue(Get(training, "uses_ddp"_name));
  if (invocation.op.reduce_op >= 0) {
    // DDP's reducer gives the job no choice of a reduction, and a boxed one is slow to read.
    const bool fixed = bucket && route.by_autograd();
    call.reduction = fixed ? uint8_t{recorder::kAnyReduction} : ReductionOf(invocation);
  }
  const Ref keys = labelled   ? CallHook("take_label"_link, Boolean(transfer))
                   : transfer ? Share("NO_KEYS"_link)
                   : bucket   ? NameBucket(call.data_type)
                              : route.ReadKeys(call.reduction != recorder::kNoReduction);
  SetKeys(call, keys);
  if (!labelled && call.key != 0 && call.key_origin < recorder::kDescriptive &&
      !NoteKey(Item(keys, 0), Item(keys, 1), place.communicator)) {
    call.key_origin = recorder::kDescriptive;
  }

  if (IsTrue("REPAIRS"_link)) recorded.repaired = Repair(invocation, place, keys, call);

  const bool on_nccl = place.nccl != Py_None;
  bool connecting = false;
  if (transfer && !PlanTransfer(invocation, place, call, connecting)) return;
  if (on_nccl && !transfer) {
    connecting = Connects(place.nccl);
    // NCCL drops an empty collective, so its peers' next call does not pair with it. An all-to-all
    // is made of sends and receives, and one rank may have none while others do.
    call.discarded = call.data_type != recorder::kUnknownType && call.count == 0 &&
                     by_peer.empty() && call.operation != recorder::kAllToAll;
  }
  const bool captured = (on_nccl || place.memory.gpu >= 0) && Capturing(place);
  call.after_capture = on_nccl && captured;
  // A captured call runs only when its graph is replayed, so nothing waits for it.
  const bool runs = !call.discarded && !call.after_capture;
  if (Failed()) return;
  const uint64_t sequence =
      links.record_call(&call, by_peer.data(), by_peer.size(), on_nccl, connecting);
  if (!runs || (sequence == 0 && !transfer)) return;
  recorded.wait = {sequence, call.site, call.member, call.peer, call.tag, call.operation};

  if (bucket && !on_nccl) CallHook("sent_bucket"_link, recorded.wait.ToPython());
  if (invocation.from_python && route.async_call() != Py_None) {
    CallHook("note_async_call"_link, route.async_call(), recorded.wait.ToPython(),
             place.communicator, tensor, frame);
  }
  if (Failed() || backward || captured || route.mentions_gradients()) return;
  InspectSummands(call, recorded.wait, keys, tensor, place.memory);
  Forgive("the search for NaN"_name);
}

void AwaitAtGate(Recorded& call) {
  if (call.wait.member == 0 || call.wait.at_gate || recorder::IsTransfer(call.wait.operation))
    return;
  // A background thread's peers may come much later, so the next update does not wait for its
  // calls.
  call.wait.at_gate =
      PyThread_get_thread_ident() == ToUnsigned(Get("training"_link, "thread"_name)) ||
      InBackward();
  if (call.wait.at_gate &&
      call.wait.sequence > ToUnsigned(Get(call.communicator, "awaited"_name))) {
    Set(call.communicator, "awaited"_name, Unsigned(call.wait.sequence));
  }
}

void ForgetCommunicators() {
  places.Clear();
  bucket_names.Clear();
}

}  // namespace rankwatch::python
