#ifndef WATCHDOG_REPORT_LAYOUT_PLACES_TEXT_H_
#define WATCHDOG_REPORT_LAYOUT_PLACES_TEXT_H_

#include <string>

#include "proto/report.pb.h"
#include "watchdog/report/layout/page.h"
#include "watchdog/report/layout/text.h"

namespace rankwatch {

// `left_out` ranks are in none of the places.
void AddPlaces(const google::protobuf::RepeatedPtrField<proto::Place>& places, int left_out,
               bool from_dumps, Page& page);

// Where each rank is, who waits for whom, and the stacks if there are any.
std::string RenderRankPlaces(const proto::RankPlaces& places, Colour colour);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_PLACES_TEXT_H_
