#ifndef WATCHDOG_ANALYSIS_MODEL_PER_MODEL_H_
#define WATCHDOG_ANALYSIS_MODEL_PER_MODEL_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <utility>

namespace rankwatch {

// A state for each of the models that a communicator's ranks have lately updated.
template <typename State>
class PerModel {
 public:
  static constexpr size_t kMaxModels = 16;  // On one communicator.

  State& Get(uint64_t communicator, uint64_t model) {
    Models& models = communicators_[communicator];
    const auto known = std::ranges::find(models, model, &Models::value_type::first);
    if (known != models.end()) {
      models.splice(models.begin(), models, known);
    } else {
      if (models.size() == kMaxModels) models.pop_back();
      models.emplace_front().first = model;
    }
    return models.front().second;
  }

  void Forget(uint64_t communicator) { communicators_.erase(communicator); }

  // Forgets the communicators for which `ended` is true, and shows their states to `last_look`.
  template <typename Ended, typename LastLook>
  void ForgetIf(Ended ended, LastLook last_look) {
    for (auto entry = communicators_.begin(); entry != communicators_.end();) {
      if (!ended(entry->first)) {
        ++entry;
        continue;
      }
      for (auto& [model, state] : entry->second) last_look(state);
      entry = communicators_.erase(entry);
    }
  }

 private:
  using Models = std::list<std::pair<uint64_t, State>>;  // The latest first.

  std::map<uint64_t, Models> communicators_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_PER_MODEL_H_
