#include "watchdog/analysis/bad_inputs.h"

#include <utility>

namespace rankwatch {

using proto::Finding;

void BadInputs::Count(std::optional<First>& first, First another) {
  if (!first) {
    first = another;
  } else if (another.place < first->place) {
    another.proof = first->proof;
    another.occurrences = first->occurrences;
    another.settled = first->settled;
    first = another;
  } else if (another.place == first->place) {
    first->ranks.merge(another.ranks);
  }
  counters_.revision += ++first->occurrences == 1;
}

void BadInputs::Add(const proto::NonFinite& value, const Proof& proof) {
  // The C++ API and the wrapper under it may both have seen the value.
  const std::tuple seen(value.step(), value.key());
  const auto [last, fresh] = last_non_finite_.try_emplace(proof.process, seen);
  if (!fresh && std::exchange(last->second, seen) == seen && value.step() >= 0) return;
  // With no sequence number, only the order of events tells a rank's own NaN from one that it got.
  const uint64_t order = value.sequence() != 0 ? value.sequence() : proof.ordinal;
  Count(non_finite_, {proof,
                      {value.step(), order},
                      std::string(job_.definitions.key(value.key())),
                      value.site(),
                      {{proof.process, value.local_rank()}}});
}

void BadInputs::Add(const proto::Note& note, const Proof& proof) {
  Count(wrong_tensor_, {proof, {note.step(), 0}, note.text(), note.site(), {{proof.process}}});
}

void BadInputs::Add(const proto::Device& device, const Proof& proof) {
  if (device.identity() == 0) return;
  const Participant who = {proof.process, device.local_rank()};
  const Participant other =
      gpus_.emplace(std::pair(device.communicator(), device.identity()), who).first->second;
  if (other != who) Count(shared_gpu_, {proof, {-1, 0}, "", 0, {who, other}});
}

void BadInputs::Forget(uint64_t communicator) {
  gpus_.erase(gpus_.lower_bound({communicator, 0}), gpus_.upper_bound({communicator, UINT64_MAX}));
}

void BadInputs::Tick(absl::Time now) {
  for (std::optional<First>* first : {&non_finite_, &wrong_tensor_, &shared_gpu_}) {
    if (!*first || (*first)->settled || now - (*first)->proof.now < kSettleTime) continue;
    (*first)->settled = true;
    ++counters_.revision;
  }
}

void BadInputs::AppendFindings(std::vector<Finding>& findings) const {
  for (const std::optional<First>* first : {&non_finite_, &wrong_tensor_, &shared_gpu_}) {
    if (!*first) continue;
    Finding& finding = findings.emplace_back(NewFinding(
        first == &non_finite_ ? Finding::NON_FINITE : Finding::WRONG_DEVICE, Finding::WARNING));
    (*first)->proof.Stamp(finding);
    if (const int64_t step = std::get<0>((*first)->place); step >= 0) finding.set_step(step);
    finding.set_basis(Finding::FIRST);
    finding.set_subject((*first)->subject);
    *finding.mutable_site() = job_.definitions.site((*first)->site);
    finding.set_occurrences((*first)->occurrences);
    finding.set_settled((*first)->settled);
    Blame((*first)->ranks, job_.processes, finding);
  }
}

}  // namespace rankwatch
