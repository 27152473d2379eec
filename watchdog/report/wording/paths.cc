#include "watchdog/report/wording/paths.h"

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using proto::Condition;
using proto::Finding;
using proto::Path;

std::string_view InputPhrase(Condition::Input input) {
  static const std::map<Condition::Input, std::string_view> kPhrases = {
      {Condition::RANK, " of the rank"},
      {Condition::RANK_IN_PART, " of the rank"},
      {Condition::SET_BY_SOME_RANKS, " of a value that depends on the rank"},
      {Condition::DATA, " of the data"},
      {Condition::CLOCK, " of the clock"},
      {Condition::FILE, " of a file"},
      {Condition::RANDOM, " of a random number"}};
  const auto phrase = kPhrases.find(input);
  return phrase == kPhrases.end() ? "" : phrase->second;
}

std::string FormPhrase(const Condition& condition) {
  const std::string test = absl::StrCat("a test", InputPhrase(condition.input()));
  switch (condition.form()) {
    case Condition::EARLY_RETURN:
      return absl::StrCat("comes after ", test, " that can skip it");
    case Condition::LOOP:
      return "is in a loop that the other ranks are not in";
    case Condition::BREAK:
      return absl::StrCat("is in a loop that ", test, " can end");
    case Condition::HANDLER:
      return "is in the handler of an exception";
    case Condition::TRY:
      return "is in a block that an exception can cut short";
    default:
      return "is under " + test;
  }
}

std::string BranchSentence(const proto::Branch& branch) {
  proto::Site site;
  site.set_file(branch.file());
  site.set_line(branch.condition().line());
  return absl::StrCat("On ", RanksPhrase(branch.ranks()), " the call ",
                      FormPhrase(branch.condition()), site.line() > 0 ? ", at " : "",
                      SitePhrase(site), ":\n    ", branch.condition().code());
}

std::string ContextPhrase(const Path& path) {
  switch (path.context()) {
    case Path::SIGNAL_HANDLER:
      return absl::StrCat("from ", path.context_name(), ", the handler of a signal");
    case Path::OTHER_THREAD:
      return path.context_name().empty()
                 ? "from another thread"
                 : "from a thread that was started at " + path.context_name();
    case Path::COMPILER:
      return "from torch.compile, while it compiles";
    case Path::RECOMPUTATION:
      return "from a checkpointed block, as it runs again for the backward pass";
    default:
      return "from the backward pass of an autograd function";
  }
}

// A culprit's wait in a cycle whose call has the context, or null.
const proto::ShownWait* WaitIn(Path::Context context, const Finding& finding) {
  if (!Interrupts(context) || finding.basis() != Finding::OWN_PATH) return nullptr;
  const auto wait = absl::c_find_if(finding.waits(), [&](const proto::ShownWait& each) {
    return each.call().site().path().context() == context;
  });
  return wait == finding.waits().end() ? nullptr : &*wait;
}

}  // namespace

void ExplainPaths(Finding& finding) {
  if (finding.has_slip()) {
    finding.add_explanation(
        absl::StrCat("These calls are alike in size, so they were paired, and the ranks were ",
                     Count(finding.slip().calls(), "call"),
                     " apart.\nThe first that differed was #", finding.slip().proven_at(), "."));
  }
  for (int each = Path::SIGNAL_HANDLER; each <= Path::Context_MAX; ++each) {
    const auto explain = [&](const auto& ranks, const proto::ShownCall& call) {
      finding.add_explanation(absl::StrCat("On ", RanksPhrase(ranks), " the call comes ",
                                           ContextPhrase(call.site().path()), "."));
    };
    const auto context = static_cast<Path::Context>(each);
    if (const proto::Side* side = SideIn(context, finding)) explain(side->ranks(), LastCall(*side));
    if (const proto::ShownWait* wait = WaitIn(context, finding))
      explain(wait->ranks(), wait->call());
  }
  for (const proto::Branch& branch : finding.branches()) {
    finding.add_explanation(BranchSentence(branch));
  }
}

std::string PlacePhrase(const proto::Site& site) {
  for (const proto::Frame& frame : site.path().frames()) {
    const auto test = absl::c_find_if(frame.conditions(), [](const Condition& each) {
      return each.form() == Condition::BRANCH || each.form() == Condition::ARM ||
             each.form() == Condition::EARLY_RETURN;
    });
    if (test == frame.conditions().end())
      return absl::StrCat(SitePhrase(site), ":\n    ", frame.code());
    proto::Site of_test = site;
    of_test.set_line(test->line());
    return absl::StrCat(SitePhrase(site), ", which ", FormPhrase(*test), ", at ",
                        SitePhrase(of_test), ":\n    ", test->code());
  }
  return SitePhrase(site) + ".";
}

Evidence PartedAt(std::vector<Condition::Form> forms) {
  return [forms = std::move(forms)](const Finding& finding) {
    return !finding.branches().empty() &&
           absl::c_linear_search(forms, finding.branches(0).condition().form());
  };
}

Evidence PartedOn(std::vector<Condition::Input> inputs) {
  return [inputs = std::move(inputs)](const Finding& finding) {
    return !finding.branches().empty() &&
           absl::c_linear_search(inputs, finding.branches(0).condition().input());
  };
}

const proto::ShownCall& CallAfterBranch(const Finding& finding) {
  const auto after_branch = [&](const auto& some) {
    return !finding.branches().empty() && absl::c_equal(some.ranks(), finding.branches(0).ranks());
  };
  const auto side = absl::c_find_if(finding.sides(), after_branch);
  if (side != finding.sides().end()) return LastCall(*side);
  const auto wait = absl::c_find_if(finding.waits(), after_branch);
  return wait != finding.waits().end() ? wait->call() : proto::ShownCall::default_instance();
}

const proto::Side* SideIn(Path::Context context, const Finding& finding) {
  for (const proto::Side& side : finding.sides()) {
    const Path& path = LastCall(side).site().path();
    // A job may run its whole loop in a thread, which a call's later contexts do not show.
    const auto elsewhere = [&](const proto::Side& other) {
      const proto::Site& site = LastCall(other).site();
      const bool hides_thread = context == Path::OTHER_THREAD && site.path().context() > context;
      return !hides_thread && (site.path().context() != context ||
                               site.path().context_name() != path.context_name());
    };
    if (path.context() == context && absl::c_any_of(finding.sides(), elsewhere)) return &side;
  }
  return nullptr;
}

Evidence OneSideIn(Path::Context context) {
  return [context](const Finding& finding) {
    return SideIn(context, finding) != nullptr || WaitIn(context, finding) != nullptr;
  };
}

}  // namespace rankwatch
