/* What a rank of scripted.c can do besides calling NCCL. To be released is to see the file that is
 * named by $RELEASE. */

#ifndef TESTS_PROGRAMS_BEHAVIOURS_H_
#define TESTS_PROGRAMS_BEHAVIOURS_H_

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int Released(void) {
  const char* release = getenv("RELEASE");
  return release == NULL || access(release, F_OK) == 0;
}

/* A sleep that is cut short ends the rank, so that a test sees it. */
__attribute__((noinline)) static void SleepUntilReleased(void) {
  while (!Released()) {
    if (usleep(20000) != 0) exit(9);
  }
}

__attribute__((noinline)) static void ComputeUntilReleased(void) {
  while (!Released()) {
    for (volatile int i = 0; i < 5000000; ++i) {
    }
  }
}

__attribute__((noinline)) static void ReadForEver(void) {
  int ends[2];
  char byte = 0;
  if (pipe(ends) != 0 || read(ends[0], &byte, 1) < 0) exit(9);
}

/* A parent that has called vfork sleeps uninterruptibly until its child ends. */
__attribute__((noinline)) static void SleepInTheKernel(void) {
  if (vfork() == 0) { /* NOLINT(bugprone-unsafe-functions) */
    SleepUntilReleased();
    _exit(0);
  }
}

static void* IdleThread(void* unused) {
  SleepUntilReleased();
  return unused;
}

/* Grows a checkpoint until it is released, then renames it. */
static void Save(void) {
  FILE* file = fopen("model.tmp", "w");
  printf("saving\n");
  for (; !Released(); usleep(20000)) {
    fputs("weights\n", file);
    fflush(file);
  }
  fclose(file);
  rename("model.tmp", "model");
}

static void SayTerminated(int signal) {
  static const char kText[] = "got the signal\n";
  if (write(STDOUT_FILENO, kText, sizeof kText - 1) < 0) _exit(signal);
}

/* Answers as NCCL's RAS service does, at the port in $NCCL_RAS_ADDR. */
static void* ServeRas(void* port) {
  const struct sockaddr_in address = {AF_INET, htons(*(int*)port), {htonl(INADDR_LOOPBACK)}};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (const struct sockaddr*)&address, sizeof address) != 0) exit(9);
  listen(listener, 1);
  for (int client = 0; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
    char command[32] = {0};
    if (read(client, command, sizeof command - 1) > 0) dprintf(client, "asked for %s", command);
  }
  return NULL;
}

#endif /* TESTS_PROGRAMS_BEHAVIOURS_H_ */
