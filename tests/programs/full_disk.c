/* Preloaded, it makes the calls that $FAILING names fail as on a full disk, for paths that have
 * $FULL_FOLDER in them. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int Fails(const char* call, const char* path) {
  const char* failing = getenv("FAILING");
  const char* folder = getenv("FULL_FOLDER");
  if (!failing || !folder || !strstr(failing, call) || !strstr(path, folder)) return 0;
  errno = ENOSPC;
  return 1;
}

static int WritingFails(int fd) {
  char link[32], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return fd > STDERR_FILENO && readlink(link, path, sizeof path - 1) > 0 && Fails("write", path);
}

ssize_t write(int fd, const void* data, size_t bytes) {
  return WritingFails(fd) ? -1 : syscall(SYS_write, fd, data, bytes);
}

ssize_t writev(int fd, const struct iovec* parts, int count) {
  return WritingFails(fd) ? -1 : syscall(SYS_writev, fd, parts, count);
}

int mkdir(const char* path, mode_t mode) {
  char rooted[4096];
  snprintf(rooted, sizeof rooted, "/%s", path);
  return Fails("mkdir", rooted) ? -1 : (int)syscall(SYS_mkdir, path, mode);
}
