#include "watchdog/analysis/ranks/life.h"

#include <utility>

#include "absl/algorithm/container.h"

namespace rankwatch {
namespace {

absl::Time Since(const proto::Wait& wait, const std::vector<StandingWait>& known, absl::Time now) {
  const auto same = absl::c_find_if(
      known, [&](const StandingWait& standing) { return standing.wait.id() == wait.id(); });
  return same == known.end() ? now : same->since;
}

}  // namespace

std::vector<const StandingWait*> Life::LastWaits() const {
  std::vector<const StandingWait*> all;
  all.reserve(waits.size() + unmet.size());
  for (const StandingWait& standing : waits) all.push_back(&standing);
  for (const UnmetCall& call : unmet) all.push_back(&call.standing);
  return all;
}

void Life::Regroup(absl::Time when) {
  regrouped = true;
  // A rank that has raised an exception aborts in order to exit, and not because it gave up on a
  // wait.
  if (raised) return;
  const auto give_up = [&](const StandingWait& standing) {
    if (failed_wait || when - standing.since < kShortestTimeout) return;
    failed_wait = standing;
    failed_at = when;
    ever_failed = true;
  };
  for (const StandingWait& standing : waits) {
    if (Holds(standing.wait)) give_up(standing);
  }
  for (const UnmetCall& call : unmet) give_up(call.standing);
}

void Life::Progress(absl::Time now) {
  last_progress = now;
  if (gone()) return;
  raised.reset();
  if (failed_wait) forgotten_wait = failed_wait;
  failed_wait.reset();
}

void Life::Add(const proto::Waits& current, absl::Time now) {
  std::vector<StandingWait> standing;
  for (const proto::Wait& wait : current.waits())
    standing.push_back({wait, Since(wait, waits, now)});
  waits = std::move(standing);
}

void Life::Add(const proto::Wait& failed, absl::Time when) {
  ever_failed = true;
  // An abort ends the host's wait, and its next call fails because of that abort.
  if (!failed_wait && when - failed_at < kShortestTimeout) failed_wait = forgotten_wait;
  if (failed_wait) return;
  failed_wait = {failed, Since(failed, waits, when)};
  failed_at = when;
}

void Life::Add(const proto::Raised& leaving, absl::Time when) {
  // An exit is reported by each handler that it passes, and the later ones know less, so the first
  // is kept.
  if (raised && leaving.text().empty() && (leaving.site() == 0 || !raised->text().empty())) return;
  if (gone()) return;
  if (!raised || raised->text() != leaving.text()) ended_at = when;
  raised = leaving;
}

void Life::Add(const proto::Exit& ended, absl::Time when) {
  if (!raised) ended_at = when;
  exit = ended;
}

}  // namespace rankwatch
