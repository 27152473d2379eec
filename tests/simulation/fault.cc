#include "tests/simulation/fault.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

namespace rankwatch::simulation {
namespace {

using proto::Finding;
using proto::Signature;

// Each way returns nothing if the plan has no place for it.
class Planter {
 public:
  Planter(Plan& plan, Random& random)
      : plan_(plan),
        random_(random),
        rank_(random.Below(plan.ranks.size())),
        step_(random.Below(plan.steps)),
        actions_(plan.ranks[rank_]) {}

  std::optional<Fault> Plant() {
    switch (random_.Below(15)) {
      case 0:
        return MissKey();
      case 1:
        return Change("another collective", Finding::OP_MISMATCH, Reduces, [](Signature& call) {
          call.set_operation(proto::ALL_GATHER);
          call.clear_reduction();
        });
      case 2:
        return Change("another size", Finding::SIZE_MISMATCH, Reduces,
                      [](Signature& call) { call.set_count(call.count() + 1000); });
      case 3:
        return Change("another type", Finding::DTYPE_MISMATCH, Reduces,
                      [](Signature& call) { call.set_data_type(proto::I32); });
      case 4:
        return Change("another reduction", Finding::REDUCE_OP_MISMATCH, Reduces,
                      [](Signature& call) { call.set_reduction(proto::MAX); });
      case 5:
        return Change(
            "another root", Finding::ROOT_MISMATCH,
            [](const Signature& call) { return call.operation() == proto::BROADCAST; },
            [](Signature& call) { call.set_peer(1); });
      case 6:
        return SwapWithNext("groups in another order", proto::ALL_GATHER, proto::ALL_REDUCE, 60);
      case 7:
        return SwapWithNext("a receive before its send", proto::SEND, proto::RECV, 33);
      case 8:
        return Insert("an exception", Finding::RANK_EXITED, {Action::kRaise});
      case 9:
        return Insert("SIGKILL", Finding::RANK_EXITED, {Action::kKilled});
      case 10:
        return Insert("an early exit", Finding::RANK_EXITED, {Action::kExit});
      case 11:
        return Insert("a host that hangs", Finding::STALL, {Action::kWork, 0, kForeverMs});
      case 12:
        if (!plan_.on_gpu) return std::nullopt;
        return Insert("a kernel that never ends", Finding::STALL, {Action::kKernel, 0, kForeverMs});
      case 13:
        return random_.OneIn(2) ? BreakTransport() : HangEverywhere();
      default:
        plan_.never_joins = rank_;
        return Fault{"a rank that never joins", Finding::STALL, {rank_}, true, -1};
    }
  }

 private:
  static bool Reduces(const Signature& call) { return call.reduction() != proto::NO_REDUCTION; }

  // One of the rank's actions in the step.
  std::optional<size_t> Pick(const std::function<bool(size_t)>& fits) {
    std::vector<size_t> places;
    for (size_t i = 0; i < actions_.size(); ++i) {
      if (actions_[i].step == step_ && fits(i)) places.push_back(i);
    }
    return places.empty() ? std::nullopt : std::optional(places[random_.Below(places.size())]);
  }

  // Three ranks give a majority. Two have only an earlier step to go by.
  Fault Mismatch(std::string name, Finding::Kind kind, const Call& call) const {
    const bool told = plan_.communicators[call.communicator].size() > 2 || step_ > 0;
    return {std::move(name), kind, {rank_}, told, step_};
  }

  std::optional<Fault> Change(std::string name, Finding::Kind kind, bool (*fits)(const Signature&),
                              void (*change)(Signature&)) {
    const auto at = Pick([&](size_t i) {
      return actions_[i].calls.size() == 1 && fits(actions_[i].calls[0].signature);
    });
    if (!at) return std::nullopt;
    change(actions_[*at].calls[0].signature);
    return Mismatch(std::move(name), kind, actions_[*at].calls[0]);
  }

  std::optional<Fault> MissKey() {
    const size_t at = *Pick(
        [&](size_t i) { return !actions_[i].calls.empty() && !actions_[i].calls[0].key.empty(); });
    const Call missed = actions_[at].calls[0];
    actions_.erase(actions_.begin() + at);
    for (Action& action : actions_) {
      if (action.step == step_ && !action.calls.empty())
        std::erase(action.calls[0].keys, missed.key);
    }
    return Mismatch("a missing key", Finding::KEY_MISMATCH, missed);
  }

  std::optional<Fault> SwapWithNext(std::string name, proto::Operation first,
                                    proto::Operation second, int site) {
    const auto is = [&](size_t i, proto::Operation operation) {
      return i < actions_.size() && actions_[i].calls.size() == 1 &&
             actions_[i].calls[0].signature.operation() == operation;
    };
    const auto at = Pick([&](size_t i) {
      return is(i, first) && actions_[i].calls[0].site == site && is(i + 1, second);
    });
    // A receive from the stage before is no reply to the send.
    if (!at || (first == proto::SEND && actions_[*at].calls[0].signature.peer() !=
                                            actions_[*at + 1].calls[0].signature.peer())) {
      return std::nullopt;
    }
    std::swap(actions_[*at], actions_[*at + 1]);
    return Fault{std::move(name), Finding::DEADLOCK, {rank_}, step_ > 0, step_};
  }

  std::optional<Fault> Insert(std::string name, Finding::Kind kind, Action action) {
    action.step = step_;
    actions_.insert(actions_.begin() + *Pick([](size_t) { return true; }), action);
    return Fault{std::move(name), kind, {rank_}, true, step_};
  }

  std::optional<Fault> BreakTransport() {
    const auto at = Pick([&](size_t i) { return !actions_[i].calls.empty(); });
    actions_[*at].calls[0].transfer_ms = kForeverMs;
    return Fault{"a call that never finishes", Finding::STUCK_COLLECTIVE, {}, true, step_};
  }

  std::optional<Fault> HangEverywhere() {
    for (std::vector<Action>& actions : plan_.ranks) {
      actions.insert(std::ranges::find(actions, step_, &Action::step),
                     {Action::kWork, step_, kForeverMs});
    }
    return Fault{"every rank hangs", Finding::NO_PROGRESS, {}, true, step_};
  }

  Plan& plan_;
  Random& random_;
  const int rank_, step_;
  std::vector<Action>& actions_;
};

}  // namespace

Fault PlantFault(Plan& plan, Random& random) {
  while (true) {
    if (std::optional<Fault> fault = Planter(plan, random).Plant()) return *fault;
  }
}

}  // namespace rankwatch::simulation
