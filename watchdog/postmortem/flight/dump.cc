#include "watchdog/postmortem/flight/dump.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/postmortem/flight/frames.h"
#include "watchdog/postmortem/flight/json.h"
#include "watchdog/postmortem/flight/pickle.h"
#include "watchdog/wire/calls.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::flight {
namespace {

// The fields of an entry that are read.
struct Fields {
  Value record, local_id, group, collective, transfer, name, time, state, retired, duration, frames;
  Tensors inputs, outputs;
};

// Where a key's value goes, or null.
Value* SlotOf(std::string_view key, Fields& fields) {
  if (key == "record_id") return &fields.record;
  if (key == "pg_id") return &fields.local_id;
  if (key == "process_group") return &fields.group;
  if (key == "collective_seq_id") return &fields.collective;
  if (key == "p2p_seq_id") return &fields.transfer;
  if (key == "profiling_name") return &fields.name;
  if (key == "time_created_ns") return &fields.time;
  if (key == "state") return &fields.state;
  if (key == "retired") return &fields.retired;
  if (key == "duration_ms") return &fields.duration;
  if (key == "frames") return &fields.frames;
  if (key == "input_sizes") return &fields.inputs.sizes;
  if (key == "input_dtypes") return &fields.inputs.types;
  if (key == "output_sizes") return &fields.outputs.sizes;
  if (key == "output_dtypes") return &fields.outputs.types;
  return nullptr;
}

// JSON has some numbers as text.
int64_t NumberOf(Value value) {
  int64_t number = 0;
  return absl::SimpleAtoi(value.text(), &number) ? number : value.integer_or(-1);
}

class Parser {
 public:
  explicit Parser(Scratch& scratch)
      : document_(scratch.document), known_members_(scratch.members) {}

  absl::StatusOr<Dump> Parse(Value root) {
    const std::string_view version = document_.Find(root, "version").text();
    const Value config = document_.Find(root, "pg_config");
    const Value entries = document_.Find(root, "entries");
    if (version.empty() || (config.type == Value::kNone && entries.type == Value::kNone)) {
      return absl::NotFoundError("it is not a Flight Recorder dump");
    }
    if (!version.starts_with("2.")) {
      return absl::FailedPreconditionError(absl::StrCat("it has version ", version.substr(0, 20),
                                                        ", and versions 2.4 to 2.10 can be read"));
    }
    if (!ReadMembers(config)) return absl::DataLossError("its pg_config is not lists of ranks");
    const std::span<const Value> status = document_.Items(document_.Find(root, "pg_status"));
    for (size_t i = 0; i + 1 < status.size(); i += 2) {
      dump_.last_enqueued[NumberOf(status[i])] =
          NumberOf(document_.Find(status[i + 1], "last_enqueued_collective"));
    }
    dump_.whole = !document_.Items(entries).empty();
    dump_.entries.reserve(document_.Items(entries).size());
    for (const Value& entry : document_.Items(entries)) {
      if (!ReadEntry(entry)) return absl::DataLossError("an entry lacks its group, name or number");
    }
    Finish();
    return std::move(dump_);
  }

 private:
  // Calls that were coalesced share their numbers, and one closing entry has the state of them all.
  struct Block {
    uint32_t group = 0;
    int64_t collective = -1, transfer = -1;
    bool operator==(const Block&) const = default;
  };

  bool ReadMembers(Value config) {
    const std::span<const Value> items = document_.Items(config);
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const Value ranks = document_.Find(items[i + 1], "ranks");
      Members listed;
      Members& members = ranks.is_container() ? listed : known_members_[ranks.text()];
      if (members == nullptr) members = ListOf(ranks);
      if (members == nullptr) return false;
      if (!members->empty()) dump_.members[std::string(items[i].text())] = members;
    }
    return true;
  }

  // Returns null unless the list, or its text, is of distinct ranks.
  Members ListOf(Value ranks) const {
    std::vector<int> members;
    absl::flat_hash_set<int64_t> seen;
    const auto add = [&](int64_t rank) {
      members.push_back(static_cast<int>(rank));
      return rank >= 0 && rank < kMaxRanks && seen.insert(rank).second;
    };
    for (const Value& rank : document_.Items(ranks)) {
      if (!add(rank.integer_or(-1))) return nullptr;
    }
    for (const std::string_view rank :
         absl::StrSplit(ranks.text(), absl::ByAnyChar("[], "), absl::SkipEmpty())) {
      if (!add(NumberOf(Value::Text(rank)))) return nullptr;
    }
    return std::make_shared<const std::vector<int>>(std::move(members));
  }

  bool ReadEntry(Value value) {
    Fields fields;
    const std::span<const Value> items = document_.Items(value);
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      if (Value* slot = SlotOf(items[i].text(), fields)) *slot = items[i + 1];
    }
    const int64_t collective = fields.collective.integer_or(-1);
    if (collective < 0 || collective > UINT32_MAX || fields.name.type != Value::kText ||
        document_.Items(fields.group).empty()) {
      return false;
    }
    const auto [known, fresh] = names_.try_emplace(fields.name.text());
    if (fresh) known->second = Name::Parse(fields.name.text());
    const Name& name = known->second;
    const Block block = {GroupOf(fields, name), collective, fields.transfer.integer_or(0)};
    // The rewritten backend does not show where a batch ends, so any run of transfers may be one.
    const bool may_be_batched = name.rewritten && IsTransfer(name.operation) &&
                                !dump_.entries.empty() &&
                                dump_.forms[dump_.entries.back().form].group == block.group &&
                                IsTransfer(dump_.forms[dump_.entries.back().form].operation);

    // A dump of only the active entries has gaps where calls have finished.
    const int64_t record = fields.record.integer_or(next_record_);
    if (record != next_record_) NoticeGap();
    next_record_ = std::min(record, INT64_MAX - 1) + 1;
    const bool same_block = std::exchange(block_, block) == block && !dump_.entries.empty();
    if (!same_block) block_start_ = dump_.entries.size();

    // Gloo has no events, and so no states. NCCL also retires a call that has timed out.
    const bool finished =
        name.on_host ? fields.retired.integer_or(0) != 0 || fields.state.text() == "completed"
                     : fields.state.text() == "completed";
    const Entry::State state = finished                           ? Entry::kFinished
                               : fields.state.text() == "started" ? Entry::kStarted
                                                                  : Entry::kScheduled;
    if (name.coalesced && document_.Items(fields.inputs.sizes).empty()) {
      CloseBlock(state);
      return true;
    }
    Form form = FormOf(name, fields.inputs, fields.outputs, document_);
    form.group = block.group;
    form.site = frames_.SiteOf(fields.frames);
    block_calls_ = same_block ? block_calls_ + 1 : 1;
    if (name.rewritten && finished && !IsTransfer(name.operation)) {
      finished_before_[block.group] = dump_.entries.size();
    }
    Add(std::move(form), same_block || may_be_batched, fields,
        {.time_ns = fields.time.integer_or(0),
         .duration_ms = fields.duration.type == Value::kReal
                            ? static_cast<float>(std::clamp(fields.duration.real, 0.0, 1e12))
                            : 0,
         .sequence = static_cast<uint32_t>(collective),
         .state = state});
    return true;
  }

  uint32_t GroupOf(const Fields& fields, const Name& name) {
    const std::span<const Value> names = document_.Items(fields.group);
    const auto [known, fresh] =
        groups_.try_emplace({names[0].text(), name.on_host}, dump_.groups.size());
    if (fresh) {
      dump_.groups.push_back(
          {.name = std::string(names[0].text()),
           .on_host = name.on_host,
           .is_world = names[0].text() == "0" && names.back().text() == "default_pg",
           .local_id = fields.local_id.integer_or(-1)});
    }
    Group& group = dump_.groups[known->second];
    // A world that is made again gives its groups the same names, and counts from 1 again.
    if (const int64_t id = fields.local_id.integer_or(-1); id > group.local_id) {
      group = {group.name, group.on_host, group.is_world};
      group.local_id = id;
      outdated_[known->second] = dump_.entries.size();
    }
    group.has_transfers |= fields.transfer.integer_or(0) != 0 || IsTransfer(name.operation);
    return known->second;
  }

  void Add(Form form, bool same_block, const Fields& fields, Entry entry) {
    const bool transfer = IsTransfer(form.operation);
    Group& group = dump_.groups[form.group];
    uint32_t& last = group.last_collective;
    if (transfer) {
      // It has the number of the collective before it.
      group.skips_numbers |=
          entry.sequence > last && (dump_.whole || gapless_.contains(form.group));
      last = std::max(last, entry.sequence);
    } else {
      // Coalesced collectives count as one.
      if (same_block && last == entry.sequence &&
          !IsTransfer(dump_.forms[dump_.entries.back().form].operation)) {
        Form merged = dump_.forms[dump_.entries.back().form];
        merged.count += form.count;
        merged.received += form.received;
        merged.shape.clear();
        dump_.entries.back().form = Intern(std::move(merged));
        return;
      }
      if (entry.sequence <= last) return;
      last = entry.sequence;
    }
    if (group.has_transfers) gapless_.insert(form.group);
    entry.same_block = same_block;
    entry.form = Intern(std::move(form));
    dump_.entries.push_back(entry);
    entry_frames_.push_back(fields.frames);
  }

  uint32_t Intern(Form form) {
    const auto [known, fresh] = forms_.try_emplace(form, dump_.forms.size());
    if (fresh) dump_.forms.push_back(std::move(form));
    return known->second;
  }

  void CloseBlock(Entry::State state) {
    for (size_t i = block_start_; i < dump_.entries.size(); ++i) dump_.entries[i].state = state;
    block_ = {};
    block_calls_ = 0;
  }

  void NoticeGap() {
    dump_.whole = false;
    gapless_.clear();
    if (block_calls_ > 1) CloseBlock(Entry::kFinished);
    passed_ = dump_.entries.size();
  }

  void Finish() {
    for (size_t i = 0; i < dump_.entries.size(); ++i) {
      const auto end = finished_before_.find(dump_.forms[dump_.entries[i].form].group);
      if (end != finished_before_.end() && i < end->second)
        dump_.entries[i].state = Entry::kFinished;
    }
    for (size_t i = passed_; i < dump_.entries.size(); ++i) {
      if (dump_.entries[i].state == Entry::kFinished) passed_ = i + 1;
    }
    for (size_t i = 0; i < passed_; ++i) dump_.entries[i].passed = true;
    if (entry_frames_.empty()) return;
    dump_.stack = frames_.Stack(entry_frames_[std::min(passed_, entry_frames_.size() - 1)]);
    size_t kept = 0;
    for (size_t i = 0; i < dump_.entries.size(); ++i) {
      const auto old = outdated_.find(dump_.forms[dump_.entries[i].form].group);
      if (old == outdated_.end() || i >= old->second) dump_.entries[kept++] = dump_.entries[i];
    }
    dump_.entries.resize(kept);
  }

  const Document& document_;
  absl::flat_hash_map<std::string, Members>& known_members_;
  Dump dump_;
  Frames frames_{document_, dump_.sites};
  absl::flat_hash_map<std::string_view, Name> names_;
  absl::flat_hash_map<std::pair<std::string_view, bool>, uint32_t> groups_;
  absl::flat_hash_map<Form, uint32_t> forms_;
  std::vector<Value> entry_frames_;
  absl::flat_hash_map<uint32_t, size_t> outdated_;  // A group's entries before this one.
  absl::flat_hash_set<uint32_t> gapless_;           // Groups with an entry since the last gap.
  // A group's entries before this one. The rewritten backend learns late that a call has finished,
  // but runs a group's calls in order.
  absl::flat_hash_map<uint32_t, size_t> finished_before_;
  int64_t next_record_ = 0;
  Block block_;
  size_t block_start_ = 0, block_calls_ = 0;
  size_t passed_ = 0;  // Entries that come before something that has finished.
};

bool IsJson(std::string_view bytes) {
  return absl::StripLeadingAsciiWhitespace(absl::StripPrefix(bytes, "\xef\xbb\xbf"))
      .starts_with('{');
}

}  // namespace

bool MayBeDump(std::string_view start) { return start.starts_with('\x80') || IsJson(start); }

absl::StatusOr<Dump> ParseDump(std::string_view bytes, Scratch& scratch) {
  const absl::StatusOr<Value> root =
      IsJson(bytes) ? ReadJson(bytes, scratch.document) : ReadPickle(bytes, scratch.document);
  if (!root.ok()) return root.status();
  return Parser(scratch).Parse(*root);
}

}  // namespace rankwatch::flight
