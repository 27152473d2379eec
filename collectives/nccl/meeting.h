// A meeting is a call of NCCL's that holds the thread until every rank has come to it.

#ifndef COLLECTIVES_NCCL_MEETING_H_
#define COLLECTIVES_NCCL_MEETING_H_

#include <nccl.h>

#include "collectives/nccl/group.h"
#include "collectives/nccl/real_nccl.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::nccl {

// Forwards the call, and shows it as the thread's wait. In a group the ranks meet at its end, which
// is not shown.
template <typename Forward>
ncclResult_t Meet(recorder::Session& session, const recorder::Awaited& meeting, uint64_t site,
                  Forward forward) {
  if (Group::Get().open()) return forward();
  recorder::BeginWait(session, recorder::kBlocked, {&meeting, 1}, site);
  const ncclResult_t status = forward();
  recorder::EndWait(session, /*failed=*/!Accepted(status));
  return status;
}

// The same for a meeting of a communicator's members, which is recorded so that it is known who has
// come.
template <typename Forward>
ncclResult_t MeetMembers(recorder::Session& session, recorder::MemberId member,
                         recorder::Operation operation, uint64_t site, Forward forward) {
  const uint64_t number = recorder::RecordMeeting(session, member, operation, site);
  return Meet(session, {.sequence = number, .member = member, .operation = operation}, site,
              forward);
}

// Forwards a call of PyTorch's. The hook cannot tell whether PyTorch is going to connect or split,
// and only presumes a wait. While NCCL does so, that wait is certain.
template <typename Forward>
ncclResult_t MeetAsHooked(recorder::Session& session, recorder::Operation operation,
                          Forward forward) {
  const journal::Wait* current = recorder::CurrentWait(session);
  if (current == nullptr || current->calls[0].operation != operation) return forward();
  const recorder::Awaited presumed = current->calls[0];
  const uint64_t site = current->site;
  const ncclResult_t status = operation == recorder::kConnect
                                  ? Meet(session, presumed, site, forward)
                                  : MeetMembers(session, presumed.member, operation, site, forward);
  recorder::BeginWait(session, recorder::kPresumed, {&presumed, 1}, site);
  return status;
}

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_MEETING_H_
