/* What the test programs share. It uses nccl.h and nothing of rankwatch. */

#ifndef TESTS_PROGRAMS_RANKS_H_
#define TESTS_PROGRAMS_RANKS_H_

#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call)                                                \
  do {                                                            \
    if ((call) != ncclSuccess) {                                  \
      fprintf(stderr, "%s: %s\n", #call, ncclGetLastError(NULL)); \
      exit(3);                                                    \
    }                                                             \
  } while (0)

/* Returns its rank in each of `size` children. The parent exits when they have. */
static inline int ForkRanks(int size, ncclUniqueId* id) {
  MUST(ncclGetUniqueId(id));
  setvbuf(stdout, NULL, _IOLBF, 0);
  pid_t children[64];
  for (int rank = 0; rank < size; ++rank) {
    children[rank] = fork();
    if (children[rank] == 0) return rank;
  }
  /* As under torchrun, a rank that has ended is not collected at once. */
  siginfo_t ended;
  for (int rank = 0; rank < size; ++rank) waitid(P_PID, children[rank], &ended, WEXITED | WNOWAIT);
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;
  exit(failed != 0);
}

#endif /* TESTS_PROGRAMS_RANKS_H_ */
