/* Makes NCCL calls under a filter that kills it on a system call, and counts its allocations and
 * locks meanwhile. */

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "ranks.h"

static _Thread_local int uses;

/* NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names. */
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* malloc(size_t bytes) { return ++uses, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return ++uses, __libc_calloc(count, bytes); }
void* realloc(void* block, size_t bytes) { return ++uses, __libc_realloc(block, bytes); }
/* NOLINTEND(bugprone-reserved-identifier) */

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++uses;
  while (pthread_mutex_trylock(mutex) != 0) sched_yield();
  return 0;
}

/* Without a usable TSC, the clock is a system call. */
static void ForbidSystemCalls(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    exit(9);
  }
}

__attribute__((noinline)) static void Call(ncclComm_t comm) {
  static float value;
  MUST(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL));
}

int main(void) {
  ncclComm_t comm = NULL;
  MUST(ncclCommInitAll(&comm, 1, NULL));
  Call(comm);
  if (uses == 0) return 8;
  ForbidSystemCalls();
  uses = 0;
  for (int i = 0; i < 10000; ++i) Call(comm);
  _exit(uses != 0);
}
