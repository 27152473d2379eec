#include "watchdog/analysis/processes.h"

#include <algorithm>

namespace rankwatch {

void Processes::Start(uint64_t process, const proto::Process& started) {
  Process& entry = processes_[process];
  Count(entry, -1);
  entry.started = started;
  Count(entry, +1);
}

void Processes::Join(uint64_t id, const proto::Join& join) {
  Process& process = processes_[id];
  Count(process, -1);
  Rank& rank = process.ranks[join.local_rank()];
  if (join.size() > rank.size || (join.size() == rank.size && rank.communicators == 0)) {
    rank.rank = join.rank();
    rank.size = join.size();
  }
  ++rank.communicators;
  Count(process, +1);
  const int launched = process.ranks.size() == 1 ? process.started.launcher_size() : 0;
  world_size_ = std::max({world_size_, join.size(), launched});
}

void Processes::Leave(Participant who) {
  --processes_[who.process].ranks[who.local_rank].communicators;
}

void Processes::Add(uint64_t process, const proto::Device& device) {
  auto& ranks = processes_[process].ranks;
  if (const auto rank = ranks.find(device.local_rank()); rank != ranks.end()) {
    rank->second.gpu = device.gpu();
  }
}

void Processes::Add(uint64_t id, const proto::Note& note) {
  Process& process = processes_[id];
  if (note.kind() == proto::Note::SKIPPED_BACKWARD) {
    if (process.skipped_backwards.size() < kSkippedBackwardsKept) {
      process.skipped_backwards.push_back(note);
    }
    return;
  }
  process.notes.push_back(note);
  if (process.notes.size() > kNotesKept) process.notes.pop_front();
}

bool Processes::Knows(Participant who) const {
  const auto process = processes_.find(who.process);
  return process != processes_.end() && process->second.ranks.contains(who.local_rank);
}

int Processes::GlobalRank(const Process& process, const Rank& rank) {
  const bool launched = process.ranks.size() == 1 && process.started.launcher_size() > rank.size;
  return launched ? process.started.launcher_rank() : rank.rank;
}

int Processes::GlobalRank(Participant who) const {
  const Process& process = processes_.at(who.process);
  return GlobalRank(process, process.ranks.at(who.local_rank));
}

proto::RankLocation Processes::Locate(Participant who) const {
  const Process& process = processes_.at(who.process);
  proto::RankLocation location;
  location.set_rank(GlobalRank(who));
  location.set_host(process.started.host());
  location.set_pid(process.started.pid());
  if (const std::optional<int> gpu = process.ranks.at(who.local_rank).gpu) location.set_gpu(*gpu);
  return location;
}

std::vector<proto::Note> Processes::Notes(Participant who, uint32_t thread, int64_t first,
                                          int64_t last) const {
  const Process& process = processes_.at(who.process);
  std::vector<proto::Note> notes = process.skipped_backwards;
  for (const proto::Note& note : process.notes) {
    const bool own = note.thread() == thread || process.ranks.size() == 1;
    if (own && note.step() >= first && note.step() <= last) notes.push_back(note);
  }
  return notes;
}

void Processes::Count(const Process& process, int change) {
  for (const auto& [local_rank, rank] : process.ranks) {
    const int global = GlobalRank(process, rank);
    seen_[global] += change;
    if (seen_[global] == 0) seen_.erase(global);
  }
}

}  // namespace rankwatch
