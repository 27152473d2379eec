#include "watchdog/report/wording/phrases.h"

#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxRanges = 8;
constexpr size_t kMaxNamed = 10;
constexpr size_t kMaxPathBytes = 40;

std::string Extent(const proto::Signature& signature) {
  const bool ragged = signature.sizes_unknown() && signature.operation() == proto::ALL_TO_ALL;
  if (ragged || !signature.send_counts().empty()) return "by peer";
  return signature.shape_size() > 1 ? absl::StrJoin(signature.shape(), ", ")
                                    : absl::StrCat(signature.count());
}

// Drops leading folders from a long path.
std::string ShortPath(std::string_view path) {
  for (size_t slash = path.find('/'); path.size() > kMaxPathBytes && slash != path.npos;
       slash = path.find('/')) {
    path.remove_prefix(slash + 1);
  }
  return std::string(path);
}

std::string SignalName(int signal) {
  static const std::map<int, std::string_view> kNames = {
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
      {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
      {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
      {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"}};
  const auto name = kNames.find(signal);
  return name == kNames.end() ? absl::StrCat("signal ", signal) : absl::StrCat("SIG", name->second);
}

}  // namespace

std::string Ranges(absl::Span<const int> ranks) {
  std::vector<std::string> ranges;
  size_t i = 0;
  while (i < ranks.size() && ranges.size() < kMaxRanges) {
    const int first = ranks[i++];
    while (i < ranks.size() && int64_t{ranks[i]} - ranks[i - 1] <= 1) ++i;
    const int last = ranks[i - 1];
    ranges.push_back(first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last));
  }
  return absl::StrJoin(ranges, ", ") +
         (i < ranks.size() ? absl::StrCat(" and ", ranks.size() - i, " more") : "");
}

std::string RanksPhrase(absl::Span<const int> ranks) {
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", Ranges(ranks));
}

std::string RanksDo(absl::Span<const int> ranks, std::string_view one, std::string_view many) {
  return absl::StrCat(RanksPhrase(ranks), " ", ranks.size() == 1 ? one : many);
}

std::string ListPhrase(const std::vector<std::string>& items, size_t unnamed) {
  if (items.empty() || items.size() + unnamed == 1) return absl::StrJoin(items, "");
  const bool whole = unnamed == 0 && items.size() <= kMaxNamed;
  const size_t head = std::min(items.size() - whole, kMaxNamed - 1);
  return absl::StrCat(absl::StrJoin(items.begin(), items.begin() + head, ", "), " and ",
                      whole ? items.back() : absl::StrCat(items.size() + unnamed - head, " more"));
}

std::string ListPhrase(const google::protobuf::RepeatedPtrField<std::string>& items,
                       size_t unnamed) {
  return ListPhrase(std::vector<std::string>(items.begin(), items.end()), unnamed);
}

std::string Count(uint64_t count, std::string_view noun) {
  std::string digits = absl::StrCat(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return absl::StrCat(digits, " ", noun, count == 1 ? "" : "s");
}

std::string AtStep(const proto::Finding& finding) {
  return finding.has_step() ? absl::StrCat(" at step ", finding.step()) : "";
}

std::string Capitalised(std::string text) {
  if (!text.empty()) text[0] = absl::ascii_toupper(text[0]);
  return text;
}

std::string NameOf(proto::Operation operation) {
  return absl::AsciiStrToLower(proto::Operation_Name(operation));
}
std::string NameOf(proto::DataType type) {
  return absl::AsciiStrToLower(proto::DataType_Name(type));
}
std::string NameOf(proto::Reduction reduction) {
  return absl::AsciiStrToLower(proto::Reduction_Name(reduction));
}

std::string CallPhrase(const proto::ShownCall& call) {
  const proto::Signature& signature = call.signature();
  std::string text = NameOf(signature.operation());
  if (signature.operation() == proto::UNSENT_GRADIENTS) return "(update, with gradients unsent)";
  if (signature.operation() == proto::BARRIER) {
    return call.key().empty() ? text : absl::StrCat(text, " ", call.key());
  }
  // A log has no types, and some calls have no size there.
  if (signature.data_type() != proto::UNKNOWN_TYPE) {
    absl::StrAppend(&text, " ", NameOf(signature.data_type()), "[", Extent(signature), "]");
  } else if (!signature.sizes_unknown()) {
    absl::StrAppend(&text, " [", Extent(signature), "]");
  }
  if (signature.reduction() > proto::SUM && signature.reduction() != proto::ANY_REDUCTION) {
    absl::StrAppend(&text, " ", NameOf(signature.reduction()));
  }
  switch (signature.peer() < 0 ? proto::UNKNOWN_OPERATION : signature.operation()) {
    case proto::BROADCAST:
    case proto::SCATTER:
    case proto::RECV:
      absl::StrAppend(&text, " from ", signature.peer());
      break;
    case proto::REDUCE:
    case proto::GATHER:
    case proto::SEND:
      absl::StrAppend(&text, " to ", signature.peer());
      break;
    default:
      break;
  }
  if (!call.key().empty()) absl::StrAppend(&text, " ", call.key());
  if (call.packed_keys() > 0) absl::StrAppend(&text, " (", Count(call.packed_keys(), "key"), ")");
  return text;
}

std::string NumberedCall(const proto::ShownCall& call) {
  if (call.sequence() != 0) return absl::StrCat("#", call.sequence(), " ", CallPhrase(call));
  const proto::Operation operation = call.signature().operation();
  return operation == proto::UNKNOWN_OPERATION ? "a call" : NameOf(operation);
}

std::string SitePhrase(const proto::Site& site) {
  const std::string function = site.function().empty() ? "" : absl::StrCat(" in ", site.function());
  if (site.line() > 0) return absl::StrCat(ShortPath(site.file()), ":", site.line(), function);
  if (site.object().empty()) return "";
  return absl::StrCat(std::filesystem::path(site.object()).filename().string(), "+0x",
                      absl::Hex(site.offset()), function);
}

std::string TimePhrase(double seconds) {
  if (seconds < 120) return absl::StrFormat("%.*f s", seconds < 1 ? 1 : 0, seconds);
  return seconds < 7200 ? absl::StrFormat("%.0f min", seconds / 60)
                        : absl::StrFormat("%.1f h", seconds / 3600);
}

std::string WhoEnded(const proto::ShownExit& exit) {
  return exit.ranks().empty() ? "a rank that the log does not name" : RanksPhrase(exit.ranks());
}

std::string EndPhrase(const proto::ShownExit& exit) {
  if (!exit.exception().empty()) return "raised " + exit.exception();
  if (const int signal = exit.exit().signal(); signal != 0) {
    return absl::StrCat(exit.ranks_size() == 1 ? "was" : "were", " killed by ", SignalName(signal));
  }
  return exit.exit().has_status() ? absl::StrCat("exited with status ", exit.exit().status())
                                  : "ended";
}

std::string ActivityPhrase(proto::ThreadStack::Activity activity) {
  if (activity == proto::ThreadStack::DOING_IO) return "doing I/O";
  if (activity == proto::ThreadStack::UNINTERRUPTIBLE) return "in uninterruptible sleep";
  return absl::AsciiStrToLower(proto::ThreadStack::Activity_Name(activity));
}

std::string LocationSentence(const proto::RankLocation& at) {
  return absl::StrCat("Rank ", at.rank(), " is process ", at.pid(), " on ", at.host(),
                      at.has_gpu() ? absl::StrCat(", GPU ", at.gpu()) : "", ".");
}

std::string_view RetrySentence(const proto::Finding& finding) {
  if (finding.retry_unknown()) return "";
  return finding.retry_can_help() ? "A retry may help."
                                  : "A retry with the same code and data will fail again.";
}

std::string CyclePhrase(const proto::Finding& finding) {
  const std::vector<int> ranks = Waiters(finding);
  return absl::StrCat(RanksPhrase(ranks),
                      ranks.size() == 1 ? " waits for its own process" : " wait for each other",
                      AtStep(finding));
}

std::vector<int> Waiters(const proto::Finding& finding) {
  std::set<int> ranks;
  for (const proto::ShownWait& wait : finding.waits())
    ranks.insert(wait.ranks().begin(), wait.ranks().end());
  return {ranks.begin(), ranks.end()};
}

const proto::ShownCall& LastCall(const proto::Side& side) {
  return side.calls().empty() ? proto::ShownCall::default_instance() : *side.calls().rbegin();
}

}  // namespace rankwatch
