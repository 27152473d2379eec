// What a wrapper or a hook writes to the journal.

#ifndef COLLECTIVES_RECORDER_RECORDER_H_
#define COLLECTIVES_RECORDER_RECORDER_H_

#include <cstdint>
#include <string_view>

#include "collectives/journal/format.h"
#include "collectives/recorder/session.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::recorder {

using journal::Call;

// Records that a rank of this process is `rank` of `size` in a communicator. Returns zero if it
// cannot be watched; the functions below ignore a member that is zero or has left.
MemberId Join(Session& session, uint64_t communicator, int rank, int size, uint32_t local_rank,
              std::string_view global_ranks = {});
[[gnu::cold, gnu::noinline]] void Leave(Session& session, MemberId member);
bool IsMember(Session& session, MemberId member);
void RecordAlias(Session& session, uint64_t alias, uint64_t communicator);
void RecordDevice(Session& session, MemberId member, int gpu, uint64_t identity = 0);
int DeviceOf(Session& session, MemberId member);  // -1 if none has been recorded.
bool HasMembers(const Session& session);

// Tells the agent whether the member's waits on its GPU are seen, if that is news.
void RecordFollowed(Session& session, MemberId member, bool followed);

// Fills in the call's time, thread and step, and its sequence number unless it has one. Returns
// that number, or zero if the agent will not see the call. `counts` is as in journal::Call.
uint64_t RecordCall(Session& session, Call& call, std::string_view counts = {});

// Records that the member has come to a meeting, and returns that meeting's number, or zero.
uint64_t RecordMeeting(Session& session, MemberId member, Operation operation, uint64_t site);

// Makes this thread's next gate wait until the member's collectives are verified up to `sequence`.
void Await(Session& session, MemberId member, uint64_t sequence);

void RecordMark(Session& session, MarkKind kind);
void RecordNote(Session& session, NoteKind kind, std::string_view text, uint64_t site = 0);
[[gnu::cold, gnu::noinline]] void RecordNonFinite(Session& session, MemberId member,
                                                  uint64_t sequence, int64_t step, uint64_t key,
                                                  uint64_t site);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_RECORDER_H_
