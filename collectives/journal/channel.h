// How a process reaches its agent: two abstract Unix sockets, named by RANKWATCH_AGENT. One takes
// journals; the other is a bell. The process opens a socket for each use and keeps no descriptor,
// since programs close descriptors that they did not open and then reuse the numbers.

#ifndef COLLECTIVES_JOURNAL_CHANNEL_H_
#define COLLECTIVES_JOURNAL_CHANNEL_H_

#include <sys/types.h>

namespace rankwatch::journal {

// The process's side. Neither call blocks.

// Returns whether an agent of the same user now has the journal.
bool SendJournal(const char* agent, int journal_fd);

// Asks the agent to read its journals now. Returns false if the agent is gone.
bool RingBell(const char* agent);

// The agent's side. Descriptors are non-blocking and close on exec; -1 is failure, with errno set.

int ListenForJournals(const char* agent);
int ListenForBell(const char* agent);

// The process at the other end of a connection, or -1 if it is another user's.
pid_t PeerOfSameUser(int connection);

// Returns the descriptor sent over an accepted connection.
int ReceiveJournal(int connection);

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_CHANNEL_H_
