#include "watchdog/agent/journals/decoder.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>
#include <vector>

#include <span>
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

// Escaping makes a text up to four times as long, and a batch must stay within gRPC's limit.
static_assert(journal::kMaxPayloadBytes * 4 <= size_t{2} << 20);

// Each field is ended by NUL.
std::vector<std::string> Fields(std::string_view text) {
  std::vector<std::string> fields;
  for (const std::string_view field : absl::StrSplit(text, '\0'))
    fields.push_back(Printable(field));
  fields.pop_back();
  return fields;
}

template <typename Number>
void CopyNumbers(std::string_view bytes, google::protobuf::RepeatedField<Number>& numbers) {
  for (Number number; bytes.size() >= sizeof number; bytes.remove_prefix(sizeof number)) {
    std::memcpy(&number, bytes.data(), sizeof number);
    numbers.Add(number);
  }
}

}  // namespace

template <typename Record>
std::optional<proto::Event> Decoder::DecodeAs(std::string_view payload) {
  Record record;
  if (payload.size() < sizeof record) return std::nullopt;
  std::memcpy(&record, payload.data(), sizeof record);
  proto::Event event;
  if (!Fill(record, payload.substr(sizeof record), event)) return std::nullopt;
  if constexpr (requires { record.time_ns; }) time_ns_ = std::max(time_ns_, record.time_ns);
  event.set_time_ns(time_ns_);
  return event;
}

std::optional<proto::Event> Decoder::Decode(const journal::Entry& entry) {
  using enum journal::Type;
  // clang-format off
  switch (entry.type) {
    case kDefinition: return DecodeAs<journal::Definition>(entry.payload);
    case kJoin: return DecodeAs<journal::Join>(entry.payload);
    case kGroup: return DecodeAs<journal::Group>(entry.payload);
    case kLeave: return DecodeAs<journal::Leave>(entry.payload);
    case kAlias: return DecodeAs<journal::Alias>(entry.payload);
    case kDevice: return DecodeAs<journal::Device>(entry.payload);
    case kCall: return DecodeAs<journal::Call>(entry.payload);
    case kMark: return DecodeAs<journal::Mark>(entry.payload);
    case kNote: return DecodeAs<journal::Note>(entry.payload);
    case kFailedWait: return DecodeAs<journal::FailedWait>(entry.payload);
    case kRaised: return DecodeAs<journal::Raised>(entry.payload);
    case kNonFinite: return DecodeAs<journal::NonFinite>(entry.payload);
    case kReplica: return DecodeAs<journal::Replica>(entry.payload);
  }
  // clang-format on
  return std::nullopt;
}

bool Decoder::Fill(const journal::Definition& record, std::string_view text, proto::Event& event) {
  std::vector<std::string> fields = Fields(text);
  if (record.kind == journal::DefinitionKind::kKeys) {
    event.mutable_key_list()->set_id(record.id);
    event.mutable_key_list()->mutable_keys()->Assign(fields.begin(), fields.end());
    return true;
  }
  uint64_t number = 0;
  if (fields.size() < 2 || !absl::SimpleAtoi(fields[1], &number)) return false;
  proto::Site& site = *event.mutable_site();
  site.set_id(record.id);
  if (record.kind == journal::DefinitionKind::kNativeSite) {
    site.set_object(fields[0]);
    site.set_offset(number);
    return true;
  }
  fields.resize(6);
  site.set_file(fields[0]);
  site.set_line(static_cast<int>(number));
  site.set_function(fields[2]);
  site.set_via(fields[3]);
  site.set_rank_test(fields[4]);
  if (!fields[5].empty() && !FromJson(fields[5], *site.mutable_path()).ok()) site.clear_path();
  return true;
}

bool Decoder::Fill(const journal::Join& record, std::string_view members, proto::Event& event) {
  proto::Join& join = *event.mutable_join();
  join.set_communicator(record.communicator);
  join.set_rank(record.rank);
  join.set_size(record.size);
  join.set_local_rank(record.local_rank);
  join.set_native(record.native != 0);
  members_[record.member] = join;
  CopyNumbers(members, *join.mutable_members());
  return true;
}

bool Decoder::Fill(const journal::Group& record, std::string_view members, proto::Event& event) {
  proto::Group& group = *event.mutable_group();
  group.set_id(record.id);
  group.set_site(record.site);
  group.set_rank(record.rank);
  group.set_world_size(record.world_size);
  group.set_connecting(record.connecting != 0);
  CopyNumbers(members, *group.mutable_members());
  return true;
}

bool Decoder::Fill(const journal::Leave& record, std::string_view, proto::Event& event) {
  const auto member = members_.extract(static_cast<journal::MemberId>(record.member));
  if (!member) return false;
  event.mutable_leave()->set_communicator(member.mapped().communicator());
  event.mutable_leave()->set_rank(member.mapped().rank());
  return true;
}

bool Decoder::Fill(const journal::Alias& record, std::string_view, proto::Event& event) {
  event.mutable_alias()->set_alias(record.alias);
  event.mutable_alias()->set_communicator(record.communicator);
  return true;
}

bool Decoder::Fill(const journal::Device& record, std::string_view, proto::Event& event) {
  const auto member = members_.find(record.member);
  if (member == members_.end()) return false;
  event.mutable_device()->set_local_rank(member->second.local_rank());
  event.mutable_device()->set_gpu(record.gpu);
  event.mutable_device()->set_identity(record.identity);
  event.mutable_device()->set_followed(record.followed != 0);
  event.mutable_device()->set_communicator(member->second.communicator());
  return true;
}

bool Decoder::Fill(const journal::Call& record, std::string_view counts, proto::Event& event) {
  const auto member = members_.find(record.member);
  if (member == members_.end() || record.dimensions > std::size(record.shape)) return false;
  const size_t peers = member->second.size();
  if (!counts.empty() && counts.size() != 2 * peers * sizeof(uint64_t)) return false;

  proto::Call& call = *event.mutable_call();
  call.set_communicator(member->second.communicator());
  call.set_rank(member->second.rank());
  call.set_sequence(record.sequence);
  call.set_key(record.key);
  call.set_keys(record.keys);
  call.set_key_origin(static_cast<proto::Call::KeyOrigin>(record.key_origin));
  call.set_keys_remembered(record.keys_remembered != 0);
  call.set_site(record.site);
  call.set_step(record.step);
  call.set_thread(record.thread);
  call.set_lane(record.lane);
  call.set_discarded(record.discarded != 0);
  call.set_after_capture(record.after_capture != 0);

  proto::Signature& signature = *call.mutable_signature();
  signature.set_operation(static_cast<proto::Operation>(record.operation));
  signature.set_data_type(static_cast<proto::DataType>(record.data_type));
  signature.set_count(record.count);
  signature.set_reduction(static_cast<proto::Reduction>(record.reduction));
  signature.set_peer(record.peer);
  signature.set_tag(record.tag);
  signature.set_at_most(record.at_most != 0);
  signature.mutable_shape()->Assign(record.shape, record.shape + record.dimensions);
  for (uint32_t rest = record.dim_order; rest % 16 != 0; rest /= 16) {
    signature.add_dim_order(rest % 16 - 1);
  }
  CopyNumbers(counts.substr(0, counts.size() / 2), *signature.mutable_send_counts());
  CopyNumbers(counts.substr(counts.size() / 2), *signature.mutable_receive_counts());
  return true;
}

bool Decoder::Fill(const journal::Mark& record, std::string_view, proto::Event& event) {
  proto::Mark& mark = *event.mutable_mark();
  mark.set_kind(static_cast<proto::Mark::Kind>(record.kind));
  mark.set_step(record.step);
  mark.set_thread(record.thread);
  mark.set_loading_ns(record.loading_ns);
  mark.set_compute_ns(record.compute_ns);
  mark.set_waiting_ns(record.waiting_ns);
  mark.set_gpu_ns(record.gpu_ns);
  return true;
}

bool Decoder::Fill(const journal::Note& record, std::string_view text, proto::Event& event) {
  proto::Note& note = *event.mutable_note();
  note.set_kind(static_cast<proto::Note::Kind>(record.kind));
  note.set_step(record.step);
  note.set_thread(record.thread);
  note.set_site(record.site);
  const std::vector<std::string_view> fields = absl::StrSplit(text, '\0');
  switch (note.kind()) {
    case proto::Note::EMPTY_INPUT:
      note.add_names(Printable(fields[0]));
      for (const std::string_view field : std::span(fields).subspan(1)) {
        if (uint64_t size = 0; absl::SimpleAtoi(field, &size)) note.add_shape(size);
      }
      break;
    case proto::Note::UNUSED_PARAMETERS:
    case proto::Note::FEWER_OUTPUTS:
    case proto::Note::ZEROS_FOR_KEYS:
    case proto::Note::ZEROS_FOR_GRADIENTS:
      if (uint32_t more = 0; absl::SimpleAtoi(fields[0], &more)) note.set_more_names(more);
      for (const std::string_view field : std::span(fields).subspan(1))
        note.add_names(Printable(field));
      break;
    case proto::Note::RESCUED:
      if (int64_t step = 0; absl::SimpleAtoi(fields[0], &step)) note.set_step(step);
      note.set_text(Printable(fields.back()));
      break;
    case proto::Note::SAMPLES:
      for (size_t i = 0; i + 1 < fields.size(); i += 2) {
        note.add_names(Printable(fields[i]));
        note.add_values(Printable(fields[i + 1]));
      }
      break;
    default:
      note.set_text(Printable(text));
  }
  return true;
}

bool Decoder::Fill(const journal::FailedWait& record, std::string_view, proto::Event& event) {
  std::optional<proto::Wait> wait = Decode(record.wait);
  if (wait) *event.mutable_failed_wait() = *std::move(wait);
  return event.has_failed_wait();
}

bool Decoder::Fill(const journal::Raised& record, std::string_view text, proto::Event& event) {
  proto::Raised& raised = *event.mutable_raised();
  raised.set_text(Printable(text));
  raised.set_site(record.site);
  raised.set_uncaught(record.uncaught != 0);
  raised.set_from_backend(record.from_backend != 0);
  raised.set_interrupt(record.interrupt != 0);
  return true;
}

bool Decoder::Fill(const journal::NonFinite& record, std::string_view, proto::Event& event) {
  proto::NonFinite& value = *event.mutable_non_finite();
  const auto member = members_.find(static_cast<journal::MemberId>(record.member));
  if (member != members_.end()) {
    value.set_communicator(member->second.communicator());
    value.set_local_rank(member->second.local_rank());
  }
  value.set_sequence(record.sequence);
  value.set_step(record.step);
  value.set_key(record.key);
  value.set_site(record.site);
  return true;
}

bool Decoder::Fill(const journal::Replica& record, std::string_view parts, proto::Event& event) {
  const auto member = members_.find(static_cast<journal::MemberId>(record.member));
  if (member == members_.end()) return false;
  proto::Replica& replica = *event.mutable_replica();
  replica.set_communicator(member->second.communicator());
  replica.set_rank(member->second.rank());
  replica.set_model(record.model);
  replica.set_sequence(record.sequence);
  replica.set_repeat(record.repeat);
  replica.set_step(record.step);
  replica.set_site(record.site);

  google::protobuf::RepeatedField<uint64_t> words;
  CopyNumbers(parts, words);
  for (std::span<const uint64_t> rest(words.data(), words.size()); !rest.empty();) {
    if (rest.size() < 4 || rest[3] > rest.size() - 4) return false;
    const std::span values = rest.subspan(4, rest[3]);
    proto::ReplicaPart& part = *replica.add_parts();
    part.set_kind(static_cast<proto::ReplicaPart::Kind>(static_cast<uint8_t>(rest[0])));
    part.set_number(rest[1]);
    part.set_names(rest[2]);
    part.mutable_values()->Assign(values.begin(), values.end());
    rest = rest.subspan(4 + values.size());
  }
  return true;
}

std::optional<proto::Wait> Decoder::Decode(const journal::Wait& record) const {
  proto::Wait wait;
  wait.set_id(record.id);
  wait.set_lane(record.lane);
  wait.set_state(static_cast<proto::Wait::State>(record.state));
  wait.set_site(record.site);
  wait.set_step(record.step);
  for (uint32_t i = 0; i < std::min(record.count, journal::kMaxAwaited); ++i) {
    const journal::Awaited& awaited = record.calls[i];
    const auto member = members_.find(awaited.member);
    if (member == members_.end()) continue;
    proto::AwaitedCall& call = awaited.behind != 0 ? *wait.add_behind() : *wait.add_calls();
    call.set_communicator(member->second.communicator());
    call.set_rank(member->second.rank());
    call.set_operation(static_cast<proto::Operation>(awaited.operation));
    call.set_sequence(awaited.sequence);
    call.set_peer(awaited.peer);
    call.set_tag(awaited.tag);
    call.set_connecting(awaited.connecting != 0);
  }
  return wait.calls().empty() ? std::nullopt : std::optional(wait);
}

}  // namespace rankwatch
