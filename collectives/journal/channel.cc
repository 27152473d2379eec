#include "collectives/journal/channel.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace rankwatch::journal {
namespace {

constexpr int kJournalSocket = SOCK_SEQPACKET;
constexpr int kBellSocket = SOCK_DGRAM;

// Opens a socket and applies `attach`, which is bind or connect.
int Open(const char* agent, int type, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.64s.%d", agent, type);
  const int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || attach(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

// A one-byte message with room for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

}  // namespace

bool SendJournal(const char* agent, int journal_fd) {
  const int fd = Open(agent, kJournalSocket, connect);
  if (fd < 0) return false;
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &journal_fd, sizeof(int));
  const bool sent = PeerOfSameUser(fd) >= 0 && sendmsg(fd, &message.header, MSG_NOSIGNAL) == 1;
  close(fd);
  return sent;
}

bool RingBell(const char* agent) {
  const int fd = Open(agent, kBellSocket, connect);
  if (fd < 0) return errno != ECONNREFUSED;
  // This fails when the queue is full, and then the bell is ringing already.
  send(fd, "", 1, MSG_NOSIGNAL);
  close(fd);
  return true;
}

int ListenForJournals(const char* agent) {
  return Open(agent, kJournalSocket, [](int fd, const sockaddr* address, socklen_t bytes) {
    return bind(fd, address, bytes) == 0 ? listen(fd, 4096) : -1;
  });
}

int ListenForBell(const char* agent) { return Open(agent, kBellSocket, bind); }

pid_t PeerOfSameUser(int connection) {
  ucred peer = {};
  socklen_t bytes = sizeof peer;
  const bool known = getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0;
  return known && peer.uid == geteuid() ? peer.pid : -1;
}

int ReceiveJournal(int connection) {
  DescriptorMessage message;
  if (recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) < 0) return -1;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    errno = EPROTO;
    return -1;
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return fd;
}

}  // namespace rankwatch::journal
