/* Logs three keys per step through the C API. At step 3, rank 1 lacks the key that is the argument.
 */

#include <rankwatch/rankwatch.h>

#include "ranks.h"

int main(int argc, char** argv) {
  ncclUniqueId id;
  ncclComm_t comm = NULL;
  const int rank = ForkRanks(2, &id);
  MUST(ncclCommInitRank(&comm, 2, id, rank));
  for (int step = 0; step < 6 && argc > 1; ++step) {
    rankwatch_step();
    const int empty = rank == 1 && step == 3;
    const char* keys[] = {"loss_cls", empty ? "loss" : argv[1], "loss"};
    const int count = empty ? 2 : 3;
    if (empty) rankwatch_note("0 ground-truth boxes");
    for (int i = 0; i < count; ++i) {
      float value = 1;
      rankwatch_keys(keys, count);
      rankwatch_key(keys[i]);
      MUST(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL));
    }
    rankwatch_before_update();
    printf("rank %d updated %d\n", rank, step);
  }
  return 0;
}
