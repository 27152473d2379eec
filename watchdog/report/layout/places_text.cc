#include "watchdog/report/layout/places_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "watchdog/report/layout/evidence_phrases.h"
#include "watchdog/report/layout/evidence_text.h"
#include "watchdog/report/layout/page.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

using proto::Place;

constexpr int kMaxPlaces = 12;

void AddPlace(const Place& place, bool from_dumps, Page& page) {
  page.Add("  ").Add(RanksPhrase(place.ranks()), kBold);
  if (!place.hosts().empty()) page.Add(" on ").Add(ListPhrase(place.hosts()));
  page.Add(": ")
      .Add(StatePhrase(place, from_dumps), place.state() == Place::RUNNING ? kGreen : kYellow)
      .EndLine();
  if (!place.has_last_call()) return;
  const proto::ShownCall& call = place.last_call();
  page.Add("      last call: ").Add(NumberedCall(call));
  if (const std::string site = SitePhrase(call.site()); !site.empty()) {
    page.Add(", at ").Add(site, kCyan);
  }
  page.EndLine();
}

}  // namespace

void AddPlaces(const google::protobuf::RepeatedPtrField<Place>& places, int left_out,
               bool from_dumps, Page& page) {
  for (int i = 0; i < places.size(); ++i) {
    // The last place is where most ranks are.
    if (i < kMaxPlaces - 1 || i + 1 == places.size()) {
      AddPlace(places[i], from_dumps, page);
    } else {
      left_out += places[i].ranks_size();
    }
  }
  if (left_out > 0) {
    page.Add(absl::StrCat("  and ", Count(left_out, "other rank"), ", which the JSON lists"), kDim)
        .EndLine();
  }
  page.EndParagraph();
}

std::string RenderRankPlaces(const proto::RankPlaces& places, Colour colour) {
  Page page(colour);
  AddPlaces(places.places(), places.ranks_left_out(), /*from_dumps=*/false, page);
  proto::Finding evidence;
  *evidence.mutable_waits() = places.waits();
  *evidence.mutable_stacks() = places.stacks();
  *evidence.mutable_stack_problems() = places.stack_problems();
  AddWaits(evidence, page);
  AddStacks(evidence, page);
  return page.text();
}

}  // namespace rankwatch
