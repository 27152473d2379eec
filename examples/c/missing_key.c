/* Two ranks sum their losses key by key. At step 3, rank 1 has no boxes and so one key fewer.
 * Alone, this program hangs. Under `rankwatch run`, it is stopped with the key's name. */

#include <nccl.h>
#include <rankwatch/rankwatch.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void Train(ncclComm_t comm, int rank) {
  static const char* const kAll[] = {"loss_cls", "loss_bbox", "loss"};
  static const char* const kNoBoxes[] = {"loss_cls", "loss"};
  for (int step = 0; step < 5; ++step) {
    rankwatch_step();
    const int empty = rank == 1 && step == 3;
    const char* const* keys = empty ? kNoBoxes : kAll;
    const size_t count = empty ? 2 : 3;
    if (empty) rankwatch_note("0 ground-truth boxes");
    for (size_t i = 0; i < count; ++i) {
      float value = 1; /* The host transport takes host memory. */
      rankwatch_keys(keys, count);
      rankwatch_key(keys[i]);
      ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL);
    }
    rankwatch_before_update();
  }
}

int main(void) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const int rank = fork() == 0;
  ncclComm_t comm;
  const ncclResult_t result = ncclCommInitRank(&comm, 2, id, rank);
  if (result != ncclSuccess) {
    fprintf(stderr, "rank %d: %s\n", rank, ncclGetErrorString(result));
    return 1;
  }
  Train(comm, rank);
  ncclCommDestroy(comm);
  wait(NULL);
  return 0;
}
