#include "watchdog/analysis/ranks/processes.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace rankwatch {

std::set<uint64_t> ProcessesOf(const std::set<Participant>& ranks) {
  std::set<uint64_t> processes;
  for (const Participant who : ranks) processes.insert(who.process);
  return processes;
}

void Processes::Start(uint64_t process, const proto::Process& started) {
  const uint64_t parent = started.parent();
  const uint64_t started_by =
      Launched(parent) || !RanksOf(parent).empty() ? parent : StartedBy(parent);
  Process& entry = processes_[process];
  entry.started_by = started_by;
  Count(entry, -1);
  entry.started = started;
  nodes_ = std::max(nodes_, started.launcher_nodes());
  Count(entry, +1);
}

void Processes::Join(uint64_t id, const proto::Join& join) {
  Process& process = processes_[id];
  Count(process, -1);
  Rank& rank = process.ranks[join.local_rank()];
  if (join.size() > rank.size || (join.size() == rank.size && rank.communicators == 0)) {
    rank.rank = join.rank();
    rank.size = join.size();
    rank.world = join.communicator();
  }
  rank.communicators += join.communicator() != 0;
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
  const auto process = processes_.find(who.process);
  if (process == processes_.end()) return static_cast<int>(who.local_rank);
  const auto rank = process->second.ranks.find(who.local_rank);
  return rank == process->second.ranks.end() ? process->second.started.launcher_rank()
                                             : GlobalRank(process->second, rank->second);
}

proto::RankLocation Processes::Locate(Participant who) const {
  proto::RankLocation location;
  location.set_rank(GlobalRank(who));
  const auto process = processes_.find(who.process);
  if (process == processes_.end()) return location;
  location.set_host(process->second.started.host());
  location.set_pid(process->second.started.pid());
  const auto rank = process->second.ranks.find(who.local_rank);
  if (rank != process->second.ranks.end() && rank->second.gpu) location.set_gpu(*rank->second.gpu);
  return location;
}

std::vector<Participant> Processes::RanksOf(uint64_t id) const {
  std::vector<Participant> ranks;
  if (const auto process = processes_.find(id); process != processes_.end()) {
    for (const auto& [local_rank, rank] : process->second.ranks) ranks.push_back({id, local_rank});
  }
  return ranks;
}

uint64_t Processes::WorldOf(Participant who) const {
  return Knows(who) ? processes_.at(who.process).ranks.at(who.local_rank).world : 0;
}

uint64_t Processes::StartedBy(uint64_t id) const {
  const auto process = processes_.find(id);
  return process == processes_.end() ? 0 : process->second.started_by;
}

// A rank's children inherit its RANK and WORLD_SIZE, so a process with its parent's is no rank.
bool Processes::Launched(uint64_t id) const {
  if (!processes_.contains(id)) return false;
  const Process& process = processes_.at(id);
  const auto parent = processes_.find(process.started.parent());
  const auto place = [](const Process& each) {
    return std::pair(each.started.launcher_rank(), each.started.launcher_size());
  };
  return process.started.launcher_size() > 0 &&
         (parent == processes_.end() || place(parent->second) != place(process));
}

std::map<int, Participant> Processes::GuessRanks(
    int size, absl::FunctionRef<bool(uint64_t)> preferred) const {
  std::map<int, Participant> guesses;
  const auto merit = [&](Participant who) {
    return std::tuple(preferred(who.process), Knows(who), who.process);
  };
  for (const auto& [id, process] : processes_) {
    std::vector<Participant> ranks = RanksOf(id);
    if (ranks.empty() && Launched(id) && process.started.launcher_size() == size) {
      ranks.push_back({id});
    }
    for (const Participant who : ranks) {
      Participant& best = guesses.emplace(GlobalRank(who), who).first->second;
      if (merit(who) > merit(best)) best = who;
    }
  }
  return guesses;
}

void Processes::StartStep(uint64_t process, int64_t step) { processes_[process].step = step; }

int64_t Processes::LatestStep(uint64_t id) const {
  const auto process = processes_.find(id);
  return process == processes_.end() ? -1 : process->second.step;
}

std::vector<proto::Note> Processes::LastNotes(Participant who) const {
  std::vector<proto::Note> notes;
  if (const auto entry = processes_.find(who.process); entry != processes_.end()) {
    const Process& process = entry->second;
    std::ranges::copy_if(process.notes, std::back_inserter(notes),
                         [&](const proto::Note& note) { return note.step() + 1 >= process.step; });
  }
  return notes;
}

std::vector<proto::Note> Processes::Notes(Participant who, uint32_t thread, int64_t first,
                                          int64_t last) const {
  const Process& process = processes_.at(who.process);
  std::vector<proto::Note> notes = process.skipped_backwards;
  for (const proto::Note& note : process.notes) {
    const bool own = note.thread() == thread || process.ranks.size() == 1;
    // A trainer acts on a flag after the step that raised it.
    const int64_t until = note.step() + (note.kind() == proto::Note::TRAINER_FLAG);
    if (own && until >= first && note.step() <= last) notes.push_back(note);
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
