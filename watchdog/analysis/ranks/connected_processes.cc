#include "watchdog/analysis/ranks/connected_processes.h"

#include <utility>

namespace rankwatch {

void ConnectedProcesses::Join(uint64_t process, uint64_t communicator, int size) {
  if (family_of_.try_emplace(process, process).second) families_[process].members = {process};
  const auto [entry, fresh] = communicators_.try_emplace(communicator, Joined{process, size});
  Unite(FamilyOf(entry->second.first), FamilyOf(process));
  const int change = static_cast<int>(fresh) - static_cast<int>(--entry->second.to_come == 0);
  families_[FamilyOf(process)].forming += change;
  forming_ += change;
}

void ConnectedProcesses::Unite(uint64_t a, uint64_t b) {
  if (a == b) return;
  if (families_[a].members.size() < families_[b].members.size()) std::swap(a, b);
  const Family smaller = std::move(families_.extract(b).mapped());
  Family& larger = families_[a];
  larger.forming += smaller.forming;
  for (const uint64_t member : smaller.members) {
    larger.members.push_back(member);
    family_of_[member] = a;
  }
}

void ConnectedProcesses::Forget(uint64_t communicator) {
  // A member that comes after the others have left is still of their family.
  const auto entry = communicators_.find(communicator);
  if (entry != communicators_.end() && entry->second.to_come <= 0) communicators_.erase(entry);
}

uint64_t ConnectedProcesses::FamilyOf(uint64_t process) const {
  const auto entry = family_of_.find(process);
  return entry == family_of_.end() ? 0 : entry->second;
}

std::vector<uint64_t> ConnectedProcesses::MembersWith(uint64_t process) const {
  const uint64_t family = FamilyOf(process);
  return family == 0 ? std::vector{process} : families_.at(family).members;
}

bool ConnectedProcesses::Incomplete(uint64_t process) const {
  const uint64_t family = FamilyOf(process);
  return family == 0 || families_.at(family).forming > 0;
}

bool ConnectedProcesses::Together(uint64_t a, uint64_t b) const {
  const uint64_t of_a = FamilyOf(a), of_b = FamilyOf(b);
  return of_a == of_b || (of_a == 0 && Incomplete(b)) || (of_b == 0 && Incomplete(a));
}

}  // namespace rankwatch
