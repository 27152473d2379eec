#include "watchdog/report/whereabouts_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/evidence_text.h"
#include "watchdog/report/page.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

using proto::Place;

constexpr int kMaxPlaces = 12;

void AddPlace(const Place& place, Page& page) {
  const std::string state = absl::AsciiStrToLower(Place::State_Name(place.state()));
  page.Add("  ").Add(RanksPhrase(place.ranks()), kBold).Add(" on ").Add(ListPhrase(place.hosts()));
  page.Add(": ").Add(state, place.state() == Place::RUNNING ? kGreen : kYellow);
  const proto::ShownCall& call = place.last_call();
  if (call.has_step()) page.Add(absl::StrCat(" at step ", call.step()));
  if (place.state() != Place::ENDED && place.idle_seconds() >= 1) {
    page.Add(absl::StrCat(", with no call for ", TimePhrase(place.idle_seconds())));
  }
  page.EndLine();
  if (!place.has_last_call()) return;
  page.Add("      last call: ")
      .Add(call.sequence() == 0 ? NameOf(call.signature().operation())
                                : absl::StrCat("#", call.sequence(), " ", CallPhrase(call)));
  if (const std::string site = SitePhrase(call.site()); !site.empty()) {
    page.Add(", at ").Add(site, kCyan);
  }
  page.EndLine();
}

}  // namespace

std::string RenderWhereabouts(const proto::Whereabouts& whereabouts, Colour colour) {
  Page page(colour);
  int left_out = whereabouts.ranks_left_out();
  for (int i = 0; i < whereabouts.places_size(); ++i) {
    // The last place is where most ranks are.
    if (i < kMaxPlaces - 1 || i + 1 == whereabouts.places_size()) {
      AddPlace(whereabouts.places(i), page);
    } else {
      left_out += whereabouts.places(i).ranks_size();
    }
  }
  if (left_out > 0) {
    page.Add(absl::StrCat("  and ", Count(left_out, "other rank"), "; see --json"), kDim).EndLine();
  }
  page.EndParagraph();

  proto::Finding evidence;
  *evidence.mutable_waits() = whereabouts.waits();
  *evidence.mutable_stacks() = whereabouts.stacks();
  *evidence.mutable_stack_problems() = whereabouts.stack_problems();
  AddWaits(evidence, page);
  AddStacks(evidence, page);
  return page.text();
}

}  // namespace rankwatch
