/* At step 2, rank 1 has its keys in another order. With an argument, each rank sorts them first. */

#include <rankwatch/rankwatch.h>
#include <string.h>

#include "ranks.h"

static int CompareKeys(const void* a, const void* b) {
  return strcmp(*(const char* const*)a, *(const char* const*)b);
}

int main(int argc, char** argv) {
  (void)argv;
  ncclUniqueId id;
  ncclComm_t comm = NULL;
  const int rank = ForkRanks(2, &id);
  MUST(ncclCommInitRank(&comm, 2, id, rank));
  for (int step = 0; step < 4; ++step) {
    rankwatch_step();
    const int swapped = rank == 1 && step == 2;
    const char* keys[] = {swapped ? "box" : "cls", swapped ? "cls" : "box"};
    if (argc > 1) qsort((void*)keys, 2, sizeof *keys, CompareKeys);
    for (int i = 0; i < 2; ++i) {
      float value = 1;
      rankwatch_keys(keys, 2);
      rankwatch_key(keys[i]);
      MUST(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL));
    }
    rankwatch_before_update();
  }
  return 0;
}
