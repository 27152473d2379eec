/* A plain NCCL program with one rank per argument. An argument lists that rank's calls, each as
 * NAME[:COUNT[:TYPE[:REDUCTION[:ROOT_OR_PEER]]]] in NCCL's numbers. "(" and ")" make a group, "say"
 * prints a line, and the other words are below and in gpu_words.h. A rank that starts with "late"
 * waits before it joins.
 */

#include <math.h>
#include <string.h>

#include "behaviours.h"
#include "gpu_words.h"
#include "ranks.h"

/* Of NCCL 2.32. */
ncclResult_t ncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const void* config);

static double in[4096], out[4096];

static ncclComm_t comm, other;

static void Call(const char* word, int rank) {
  int numbers[4] = {1, ncclFloat, ncclSum, 0};
  const char* field = word;
  for (int i = 0; i < 4 && (field = strchr(field, ':')) != NULL; ++i) {
    numbers[i] = (int)strtol(++field, NULL, 10);
  }
  const size_t n = numbers[0];
  const ncclDataType_t type = (ncclDataType_t)numbers[1];
  const ncclRedOp_t op = (ncclRedOp_t)numbers[2];
  const int peer = numbers[3];
  if (IS("all_reduce")) MUST(ncclAllReduce(in, out, n, type, op, comm, stream));
  if (IS("configured")) MUST(ncclAllReduceConfig(in, out, n, type, op, comm, NULL, NULL));
  if (IS("reduce")) MUST(ncclReduce(in, out, n, type, op, peer, comm, stream));
  if (IS("reduce_scatter")) MUST(ncclReduceScatter(in, out, n, type, op, comm, stream));
  if (IS("broadcast")) MUST(ncclBroadcast(in, out, n, type, peer, comm, stream));
  if (IS("bcast")) MUST(ncclBcast(out, n, type, peer, comm, stream));
  if (IS("all_gather")) MUST(ncclAllGather(in, out, n, type, comm, stream));
  if (IS("all_to_all")) MUST(ncclAlltoAll(in, out, n, type, comm, stream));
  if (IS("gather")) MUST(ncclGather(in, out, n, type, peer, comm, stream));
  if (IS("scatter")) MUST(ncclScatter(in, out, n, type, peer, comm, stream));
  if (IS("send")) MUST(ncclSend(in, n, type, peer, comm, stream));
  if (IS("recv")) MUST(ncclRecv(out, n, type, peer, comm, stream));
  if (IS("refused") && ncclBcast(out, n, type, -1, comm, NULL) != ncclInvalidArgument) exit(4);
  if (IS("(")) MUST(ncclGroupStart());
  if (IS(")")) MUST(ncclGroupEnd());
  if (IS(")simulate")) MUST(ncclGroupSimulateEnd(NULL));
  if (IS("say")) printf("rank %d got here\n", rank);
  for (size_t i = 0; IS("many") && i < n; ++i)
    MUST(ncclAllReduce(in, out, 1, type, op, comm, stream));
  if (IS("nan")) *(float*)in = NAN;

  ncclComm_t old = comm;
  if (IS("split")) MUST(ncclCommSplit(comm, 0, rank, &other, NULL));
  if (IS("switch")) comm = other, other = old;
  if (IS("shrink")) MUST(ncclCommShrink(old, numbers, 1, &comm, NULL, NCCL_SHRINK_ABORT));

  static int port;
  pthread_t thread;
  if (IS("wait")) SleepUntilReleased();
  if (IS("compute")) ComputeUntilReleased();
  if (IS("read")) ReadForEver();
  if (IS("in_kernel")) SleepInTheKernel();
  if (IS("save")) Save();
  if (IS("thread")) pthread_create(&thread, NULL, IdleThread, NULL);
  if (IS("ras")) port = numbers[0], pthread_create(&thread, NULL, ServeRas, &port);
  if (IS("trap")) signal(numbers[0], SayTerminated);
  if (IS("pause")) pause();
  if (IS("signal")) raise(numbers[0]);
  if (IS("exit")) exit(numbers[0]);
  CallGpu(word, numbers[0], comm);
}

int main(int argc, char** argv) {
  ncclUniqueId id;
  const int rank = ForkRanks(argc - 1, &id);
  if (strncmp(argv[rank + 1], "late", 4) == 0) SleepUntilReleased();
  ChooseGpu(rank);
  MUST(ncclCommInitRank(&comm, argc - 1, id, rank));
  for (char* word = strtok(argv[rank + 1], " "); word != NULL; word = strtok(NULL, " ")) {
    Call(word, rank);
  }
  MUST(ncclCommDestroy(comm));
  return 0;
}
