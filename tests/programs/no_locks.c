/* Preloaded, this makes record locks fail as they do on Lustre without `flock`. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

int fcntl(int fd, int cmd, ...) {
  va_list rest;
  va_start(rest, cmd);
  const long argument = va_arg(rest, long);
  va_end(rest);
  if (cmd != F_OFD_SETLK && cmd != F_OFD_GETLK) return (int)syscall(SYS_fcntl, fd, cmd, argument);
  errno = ENOSYS;
  return -1;
}
