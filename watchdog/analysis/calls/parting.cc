#include "watchdog/analysis/calls/parting.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/algorithm/container.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using proto::Condition;
using proto::Frame;
using proto::Path;

constexpr size_t kMaxBranches = 3;

// How well a condition explains a parting. Those within one of the best are shown.
enum Weight : int8_t {
  kNone = -2,
  kTry = 0,
  kUnknown = 1,
  kSuggestive = 3,
  kLoopLeft = 4,
  kVaries = 5,
  kTestsRank = 7,
  kShutsOut = 9,
};

// Traces of releases that recorded no paths have only the text of a test of the rank.
Path PathOf(const proto::Site& site) {
  if (site.has_path() || site.rank_test().empty()) return site.path();
  Path path;
  Condition& test = *path.add_frames()->add_conditions();
  test.set_input(Condition::RANK_IN_PART);
  test.set_code(site.rank_test());
  return path;
}

bool InOneFunction(const Frame& a, const Frame& b) {
  return a.file() == b.file() && a.function() == b.function();
}

// The depths of the innermost frame that both paths are in, having come by the same lines.
std::optional<std::array<int, 2>> SharedFrame(const Path& a, const Path& b) {
  for (int i = 0; i < a.frames_size(); ++i) {
    for (int j = 0; j < b.frames_size(); ++j) {
      bool shared = InOneFunction(a.frames(i), b.frames(j));
      for (int up = 1; shared && i + up < a.frames_size() && j + up < b.frames_size(); ++up) {
        const Frame &ours = a.frames(i + up), &theirs = b.frames(j + up);
        shared = InOneFunction(ours, theirs) && ours.line() == theirs.line();
      }
      if (shared) return std::array{i, j};
    }
  }
  return std::nullopt;
}

proto::Branch BranchOf(const Frame& frame, const Condition& condition) {
  proto::Branch branch;
  branch.set_file(frame.file());
  *branch.mutable_condition() = condition;
  return branch;
}

bool IsUnder(const Path& path, const proto::Branch& branch) {
  return absl::c_any_of(path.frames(), [&](const Frame& frame) {
    return frame.file() == branch.file() &&
           absl::c_any_of(frame.conditions(), [&](const Condition& each) {
             return each.line() == branch.condition().line() &&
                    each.code() == branch.condition().code();
           });
  });
}

class PathComparison {
 public:
  PathComparison(const std::array<const proto::Call*, 2>& calls, const proto::Call* previous,
                 const Definitions& definitions)
      : calls_(calls),
        previous_(previous),
        paths_{PathOf(definitions.site(calls[0]->site())),
               PathOf(definitions.site(calls[1]->site()))},
        previous_path_(definitions.site(previous != nullptr ? previous->site() : 0).path()),
        shared_(SharedFrame(paths_[0], paths_[1])) {
    for (const int side : {0, 1}) {
      for (int depth = 0; depth < OwnFrames(side); ++depth) {
        const Frame& frame = paths_[side].frames(depth);
        for (const Condition& condition : frame.conditions()) {
          proto::Branch branch = BranchOf(frame, condition);
          if (!IsUnder(paths_[1 - side], branch)) own_[side].push_back(std::move(branch));
        }
      }
    }
  }

  Parting Part(std::optional<int> added_by) const {
    const std::optional<int> behind = added_by ? added_by : Behind();
    std::vector<std::pair<Weight, Parting::Branch>> weighed;
    std::array<bool, 2> apart = {};
    Parting parting;
    for (const int side : {0, 1}) {
      for (const proto::Branch& branch : own_[side]) {
        const Weight weight = Weigh(branch, side, behind == side);
        if (weight != kNone) weighed.push_back({weight, {side, branch}});
        apart[side] |= weight == kShutsOut;
      }
      apart[side] |= Interrupts(paths_[side].context());
      for (int depth = 1; depth < OwnFrames(side); ++depth) {
        const Frame& frame = paths_[side].frames(depth);
        proto::Site& caller = parting.callers[side].emplace_back();
        caller.set_file(frame.file());
        caller.set_line(frame.line());
        caller.set_function(frame.function());
        caller.set_code(frame.code());
      }
    }
    if (apart[0] != apart[1]) parting.on_own_path = apart[1];
    // A handler comes wherever its signal finds the rank, so no branch led there.
    if (absl::c_any_of(paths_, [](const Path& path) { return Interrupts(path.context()); })) {
      return parting;
    }
    std::ranges::stable_sort(weighed, std::greater(), [](const auto& each) { return each.first; });
    for (const auto& [weight, branch] : weighed) {
      if (weight + 1 < weighed.front().first || parting.branches.size() == kMaxBranches) break;
      parting.branches.push_back(branch);
    }
    return parting;
  }

 private:
  int OwnFrames(int side) const {
    return shared_ ? (*shared_)[side] + 1 : paths_[side].frames_size();
  }

  // Whether the side is in a loop that both were in, and the other has left.
  bool StillLoops(int side) const {
    return absl::c_any_of(own_[side], [&](const proto::Branch& branch) {
      return branch.condition().form() == Condition::LOOP && IsUnder(previous_path_, branch);
    });
  }

  // The side whose call comes first in the program's order. The other went past that call, so the
  // cause is among the conditions on the way to it.
  std::optional<int> Behind() const {
    if (StillLoops(0) != StillLoops(1)) return StillLoops(1);
    if (calls_[0]->step() != calls_[1]->step()) return calls_[1]->step() < calls_[0]->step();
    if (!shared_ || Distance(0) == Distance(1)) return std::nullopt;
    return Distance(1) < Distance(0);
  }

  // From the previous call to the side's, in the shared function: turns of a loop, then the line.
  std::pair<bool, int> Distance(int side) const {
    const Frame& frame = paths_[side].frames((*shared_)[side]);
    const auto then = absl::c_find_if(
        previous_path_.frames(), [&](const Frame& each) { return InOneFunction(each, frame); });
    const bool repeats = previous_ != nullptr && previous_->site() == calls_[side]->site() &&
                         previous_->key() == calls_[side]->key();
    const bool above = then != previous_path_.frames().end() && frame.line() < then->line();
    return {repeats || above, frame.line()};
  }

  Weight Weigh(const proto::Branch& branch, int side, bool behind) const {
    const Condition::Form form = branch.condition().form();
    const Condition::Input input = branch.condition().input();
    const bool held_before = IsUnder(previous_path_, branch);
    const bool known = input != Condition::UNKNOWN_INPUT;
    const bool tests_rank = input == Condition::RANK || input == Condition::RANK_IN_PART;
    if (form == Condition::LOOP) {
      return !behind ? kNone : held_before ? kLoopLeft : known ? kSuggestive : kUnknown;
    }
    if (form == Condition::BREAK) {
      return !behind || !held_before ? kNone : known ? kVaries : kSuggestive;
    }
    if (StillLoops(side) && held_before) return kNone;
    if (form == Condition::HANDLER) return kShutsOut;
    if (tests_rank && form == Condition::ARM) return kSuggestive;
    if (tests_rank) return input == Condition::RANK ? kShutsOut : kTestsRank;
    return !behind ? kNone : form == Condition::TRY ? kTry : known ? kVaries : kUnknown;
  }

  const std::array<const proto::Call*, 2> calls_;
  const proto::Call* const previous_;
  const std::array<Path, 2> paths_;
  const Path& previous_path_;
  const std::optional<std::array<int, 2>> shared_;
  std::array<std::vector<proto::Branch>, 2> own_;
};

}  // namespace

Parting FindParting(const std::array<const proto::Call*, 2>& calls, const proto::Call* previous,
                    std::optional<int> added_by, const Definitions& definitions) {
  return PathComparison(calls, previous, definitions).Part(added_by);
}

std::optional<proto::Branch> RankTestBefore(const proto::Site& site) {
  for (const Frame& frame : site.path().frames()) {
    for (const Condition& each : frame.conditions()) {
      if (each.form() == Condition::BRANCH && each.input() == Condition::RANK) {
        return BranchOf(frame, each);
      }
    }
  }
  return std::nullopt;
}

}  // namespace rankwatch
