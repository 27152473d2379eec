#include "tools/bench/node.h"

#include <array>
#include <string>

namespace rankwatch::bench {
namespace {

// A key's id is its place here plus one.
constexpr std::array kKeys = {"loss_cls", "acc", "loss_bbox", "loss_mask", "loss"};
constexpr uint64_t kAllKeys = 10, kFewerKeys = 11, kBackwardSite = 1, kLoggingSite = 2;
constexpr uint64_t kBuckets = Node::kCallsPerStep - kKeys.size();

Node::Message NewMessage() {
  const auto arena = std::make_shared<google::protobuf::Arena>();
  return {arena, google::protobuf::Arena::Create<proto::AgentMessage>(arena.get())};
}

}  // namespace

Node::Message Node::Hello() const {
  Message message = NewMessage();
  proto::Hello& hello = *message->mutable_hello();
  hello.set_job(job_.name);
  hello.set_agent(ProcessOf(first_));
  hello.set_agents((job_.ranks + ranks_ - 1) / ranks_);
  return message;
}

Node::Message Node::NewBatch() {
  Message message = NewMessage();
  message->mutable_batch()->set_number(++batches_);
  return message;
}

proto::Event& Node::AddEvent(int rank, proto::Batch& batch) const {
  proto::Event& event = *batch.add_events();
  event.set_process(ProcessOf(rank));
  return event;
}

Node::Message Node::Start() {
  Message message = NewBatch();
  proto::Batch& batch = *message->mutable_batch();
  for (int rank = first_; rank < first_ + ranks_; ++rank) {
    proto::Process& started = *AddEvent(rank, batch).mutable_started();
    started.set_host("node" + std::to_string(first_ / ranks_));
    started.set_pid(1000 + rank - first_);
    proto::Join& join = *AddEvent(rank, batch).mutable_join();
    join.set_communicator(job_.world);
    join.set_rank(rank);
    join.set_size(job_.ranks);
  }
  proto::KeyList all, fewer;
  all.set_id(kAllKeys);
  fewer.set_id(kFewerKeys);
  for (size_t i = 0; i < kKeys.size(); ++i) {
    proto::KeyList& key = *AddEvent(first_, batch).mutable_key_list();
    key.set_id(i + 1);
    key.add_keys(kKeys[i]);
    all.add_keys(kKeys[i]);
    if (i != 2 && i != 3) fewer.add_keys(kKeys[i]);
  }
  *AddEvent(first_, batch).mutable_key_list() = all;
  *AddEvent(first_, batch).mutable_key_list() = fewer;
  for (const uint64_t id : {kBackwardSite, kLoggingSite}) {
    proto::Site& site = *AddEvent(first_, batch).mutable_site();
    site.set_id(id);
    site.set_file("train.py");
    site.set_line(id == kLoggingSite ? 31 : 58);
    site.set_function(id == kLoggingSite ? "summarise" : "train");
  }
  return message;
}

void Node::AddStep(proto::Batch& batch) const {
  const auto step = static_cast<int64_t>(made_ / kCallsPerStep);
  for (int rank = first_; rank < first_ + ranks_; ++rank) {
    proto::Mark& update = *AddEvent(rank, batch).mutable_mark();
    update.set_kind(proto::Mark::CHECKED_UPDATE);
    update.set_step(step - 1);
    proto::Mark& mark = *AddEvent(rank, batch).mutable_mark();
    mark.set_kind(proto::Mark::STEP);
    mark.set_step(step);
    mark.set_compute_ns(900'000'000);
    mark.set_waiting_ns(100'000'000);
  }
}

void Node::AddCall(proto::Batch& batch) {
  const auto step = static_cast<int64_t>(made_ / kCallsPerStep);
  const uint64_t place = made_++ % kCallsPerStep;
  const bool logs = place >= kBuckets;
  const bool parted = logs && step == job_.faulty_step && job_.faulty_rank >= first_ &&
                      job_.faulty_rank < first_ + ranks_;
  const bool continues = !parted && !batch.events().empty() && batch.events().rbegin()->has_call();
  proto::Call* shared = nullptr;
  for (int rank = first_; rank < first_ + (continues ? 1 : ranks_); ++rank) {
    const bool faulty = parted && rank == job_.faulty_rank;
    if (faulty && place + 1 > kFaultyCall) continue;
    if (shared != nullptr && !faulty) {
      shared->add_also_ranks(rank);
      shared->add_also_processes(ProcessOf(rank));
      continue;
    }
    proto::Call& call = *AddEvent(rank, batch).mutable_call();
    if (!faulty) shared = &call;
    if (continues) batch.mutable_events()->rbegin()->clear_process();
    call.set_communicator(job_.world);
    call.set_rank(rank);
    call.set_sequence(made_);
    call.set_step(step);
    call.set_thread(1);
    call.set_site(logs ? kLoggingSite : kBackwardSite);
    if (logs) {
      call.set_key(faulty && place + 1 == kFaultyCall ? kKeys.size() : place - kBuckets + 1);
      call.set_keys(faulty ? kFewerKeys : kAllKeys);
    }
    proto::Signature& signature = *call.mutable_signature();
    signature.set_operation(proto::ALL_REDUCE);
    signature.set_data_type(proto::F32);
    signature.set_reduction(proto::SUM);
    signature.set_count(logs ? 1 : 6'553'600 - place);
    signature.add_shape(signature.count());
  }
}

Node::Message Node::CallsUpTo(uint64_t sequence) {
  Message message = NewBatch();
  proto::Batch& batch = *message->mutable_batch();
  while (made_ < sequence) {
    if (made_ % kCallsPerStep == 0) AddStep(batch);
    AddCall(batch);
  }
  if (sequence % kCallsPerStep == 0) (*batch.mutable_awaited())[job_.world] = sequence;
  return message;
}

Node::Message Node::End() {
  Message message = NewBatch();
  message->mutable_batch()->set_last(true);
  for (int rank = first_; rank < first_ + ranks_; ++rank) {
    AddEvent(rank, *message->mutable_batch()).mutable_exited()->set_status(0);
  }
  return message;
}

}  // namespace rankwatch::bench
