/* Makes a communicator in the way that the first argument names, and reduces on it. With a second
 * argument, global rank 3 passes the wrong count. */

#include <pthread.h>
#include <string.h>

#include "ranks.h"

enum { kRanks = 4 };
static const char* how;
static int faulty;
static ncclUniqueId id;

static int Is(const char* name) { return strcmp(how, name) == 0; }

static void Reduce(ncclComm_t comm, int rank, size_t count) {
  static _Thread_local float values[kRanks][4];
  MUST(ncclAllReduce(values[rank], values[rank], count, ncclFloat, ncclSum, comm, NULL));
}

/* The first call gives a tie between two ranks something to be broken by. */
static void Exercise(ncclComm_t comm, int rank) {
  Reduce(comm, rank, 1);
  Reduce(comm, rank, faulty && rank == 3 ? 2 : 1);
  MUST(ncclCommFinalize(comm));
  MUST(ncclCommDestroy(comm));
}

static void* RankThread(void* argument) {
  const int rank = *(int*)argument;
  ncclComm_t comm = NULL;
  MUST(ncclCommInitRank(&comm, kRanks, id, rank));
  Exercise(comm, rank);
  return NULL;
}

static void InThreads(void) {
  pthread_t threads[kRanks];
  int ranks[kRanks] = {0, 1, 2, 3};
  MUST(ncclGetUniqueId(&id));
  for (int i = 0; i < kRanks; ++i) pthread_create(&threads[i], NULL, RankThread, &ranks[i]);
  for (int i = 0; i < kRanks; ++i) pthread_join(threads[i], NULL);
}

static void InOneThread(void) {
  ncclComm_t comms[kRanks];
  MUST(ncclCommInitAll(comms, kRanks, NULL));
  MUST(ncclGroupStart());
  for (int rank = 0; rank < kRanks; ++rank) Reduce(comms[rank], rank, faulty && rank == 3 ? 2 : 1);
  MUST(ncclGroupEnd());
}

static ncclComm_t Grown(int rank, const int* pipe_ends) {
  ncclComm_t old = NULL, grown = NULL;
  ncclUniqueId grow_id;
  if (rank == 3) {
    if (read(pipe_ends[0], &grow_id, sizeof grow_id) != sizeof grow_id) exit(5);
    MUST(ncclCommGrow(NULL, kRanks, &grow_id, rank, &grown, NULL));
    return grown;
  }
  MUST(ncclCommInitRank(&old, kRanks - 1, id, rank));
  if (rank == 0) {
    MUST(ncclCommGetUniqueId(old, &grow_id));
    if (write(pipe_ends[1], &grow_id, sizeof grow_id) != sizeof grow_id) exit(5);
  }
  MUST(ncclCommGrow(old, kRanks, rank == 0 ? &grow_id : NULL, -1, &grown, NULL));
  return grown;
}

static ncclComm_t Make(int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t world = NULL, child = NULL;
  if (Is("scalable")) {
    MUST(ncclCommInitRankScalable(&world, kRanks, rank, 1, &id, &config));
  } else {
    const int size = Is("wrong_size") && rank == 1 ? kRanks + 1 : kRanks;
    MUST(
        ncclCommInitRankConfig(&world, size, id, Is("same_rank") && rank == 2 ? 1 : rank, &config));
  }
  int excluded = 0;
  if (Is("shrink")) {
    if (rank != excluded)
      MUST(ncclCommShrink(world, &excluded, 1, &child, NULL, NCCL_SHRINK_ABORT));
    return child;
  }
  for (int i = 0; Is("split_after_shrinks") && rank != excluded && i < 2; ++i) {
    MUST(ncclCommShrink(world, &excluded, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    Reduce(child, rank, 1);
  }
  if (Is("split_after_shrinks")) {
    MUST(ncclCommSplit(world, 0, rank, &child, NULL));
    return child;
  }
  if (!Is("split") && !Is("split_in_group")) return world;
  if (Is("split_in_group")) MUST(ncclGroupStart());
  MUST(ncclCommSplit(world, rank == 0 ? NCCL_SPLIT_NOCOLOR : rank % 2, -rank, &child, NULL));
  if (Is("split_in_group")) MUST(ncclGroupEnd());
  MUST(ncclCommAbort(world));
  return child;
}

int main(int argc, char** argv) {
  how = argv[1];
  faulty = argc > 2;
  if (Is("threads") || Is("init_all")) {
    Is("threads") ? InThreads() : InOneThread();
    return 0;
  }
  ncclComm_t comm = NULL;
  if (Is("fork_after_use")) MUST(ncclCommInitAll(&comm, 1, NULL));
  int pipe_ends[2];
  if (pipe(pipe_ends) != 0) return 5;
  const int rank = ForkRanks(kRanks, &id);
  comm = Is("grow") ? Grown(rank, pipe_ends) : Make(rank);
  if (comm != NULL) Exercise(comm, rank);
  return 0;
}
