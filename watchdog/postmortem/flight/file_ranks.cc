#include "watchdog/postmortem/flight/file_ranks.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::flight {
namespace {

// Where the dumps list no ranks, a number is not taken for one if so few of the dumps are here.
constexpr size_t kMaxRanksPerDump = 64;

// What the text around a number says of it. The later, the likelier it is to be the rank.
enum Standing { kOfMachine, kInFolder, kInName, kLabelled };

// One number for each dump.
struct Column : std::vector<std::string_view> {
  Standing standing = kLabelled;
};

// The runs of digits from the path's end, but first one that follows "rank" in the file's name.
std::vector<std::pair<std::string_view, Standing>> NumbersIn(std::string_view path) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kMachineWords[] = {"host", "node", "pid"};
  const size_t name = path.rfind('/') + 1;
  std::vector<std::pair<std::string_view, Standing>> numbers;
  bool labelled = false;
  for (size_t last = path.find_last_of(kDigits); last != path.npos;
       last = path.find_last_of(kDigits)) {
    const size_t first = path.find_last_not_of(kDigits, last) + 1;
    const std::string_view digits = path.substr(first, last + 1 - first);
    path = path.substr(0, first);
    const std::string_view label = path.substr(0, path.find_last_not_of("_-.=") + 1);
    const auto follows = [&](std::string_view word) {
      return absl::EndsWithIgnoreCase(label, word);
    };
    const bool leads = !labelled && first >= name && follows("rank");
    const Standing standing = leads                                    ? kLabelled
                              : absl::c_any_of(kMachineWords, follows) ? kOfMachine
                              : first >= name                          ? kInName
                                                                       : kInFolder;
    numbers.emplace(leads ? numbers.begin() : numbers.end(), digits, standing);
    labelled |= leads;
  }
  return numbers;
}

std::optional<std::vector<int>> RanksIn(const Column& column, size_t skipped) {
  std::vector<int> ranks;
  for (const std::string_view digits : column) {
    if (digits.size() <= skipped || digits.substr(0, skipped) != column[0].substr(0, skipped) ||
        !absl::SimpleAtoi(digits.substr(skipped), &ranks.emplace_back()) ||
        ranks.back() >= kMaxRanks) {
      return std::nullopt;
    }
  }
  return ranks;
}

// A rank lists only the groups that it is in. Gloo lists one under no name, which may be any.
bool IsMember(const Dump& dump, int rank) {
  return absl::c_all_of(dump.members, [&](const auto& group) {
    const std::vector<int>& members = *group.second;
    return group.first.empty() || (rank < std::ssize(members) && members[rank] == rank) ||
           absl::c_linear_search(members, rank);
  });
}

bool Fit(const std::vector<Dump>& dumps, const std::vector<int>& ranks, bool from_zero) {
  bool listed = false;
  for (size_t i = 0; i < dumps.size(); ++i) {
    if (!IsMember(dumps[i], ranks[i])) return false;
    listed |= dumps[i].members.size() > dumps[i].members.count("");
  }
  const auto [least, most] = std::ranges::minmax(ranks);
  return listed || ((least == 0 || !from_zero) &&
                    static_cast<size_t>(most) < kMaxRanksPerDump * dumps.size());
}

std::optional<std::vector<int>> Choose(const std::vector<Dump>& dumps, const Column& column) {
  for (const bool from_zero : {true, false}) {
    for (size_t skipped = 0; skipped < column[0].size(); ++skipped) {
      // A lone name shows nothing of where its prefix ends.
      if (skipped > 0 && from_zero && dumps.size() == 1) break;
      auto ranks = RanksIn(column, skipped);
      if (ranks && Fit(dumps, *ranks, from_zero)) return ranks;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Status SetRanks(std::vector<Dump>& dumps) {
  std::vector<Column> columns;
  for (const Dump& dump : dumps) {
    const auto numbers = NumbersIn(dump.file);
    columns.resize(&dump == &dumps[0] ? numbers.size() : std::min(columns.size(), numbers.size()));
    for (size_t i = 0; i < columns.size(); ++i) {
      columns[i].push_back(numbers[i].first);
      columns[i].standing = std::min(columns[i].standing, numbers[i].second);
    }
  }
  // One that is the same everywhere is a rank only if there is no other number.
  const auto varies = [](const Column& column) {
    return absl::c_count(column, column[0]) < std::ssize(column);
  };
  if (absl::c_any_of(columns, varies)) std::erase_if(columns, std::not_fn(varies));
  // A machine has several ranks, so of two numbers the one with more values is the rank.
  const auto merit = [](const Column& column) {
    return std::pair(column.standing, column.standing == kInName
                                          ? std::set(column.begin(), column.end()).size()
                                          : 0);
  };
  std::ranges::stable_sort(columns, std::greater(), merit);
  for (const Column& column : columns) {
    const std::optional<std::vector<int>> ranks = Choose(dumps, column);
    if (!ranks) continue;
    const auto rivals = [&](const Column& other) {
      const std::optional<std::vector<int>> theirs = RanksIn(other, 0);
      return other.standing == kInName && merit(other) == merit(column) && theirs &&
             theirs != ranks && Fit(dumps, *theirs, /*from_zero=*/true) && &other != &column;
    };
    if (absl::c_any_of(columns, rivals)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the names of the dumps, such as ", dumps.back().file,
                       ", are ambiguous: two of their numbers could be the rank. Put `rank` before "
                       "the right one"));
    }
    for (size_t i = 0; i < dumps.size(); ++i) dumps[i].rank = (*ranks)[i];
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("the names of the dumps, such as ",
                                                 dumps.back().file,
                                                 ", do not give their ranks. Each must hold its "
                                                 "rank in the whole job, as PyTorch writes them"));
}

}  // namespace rankwatch::flight
