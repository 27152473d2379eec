/* Built as a shared library, it makes a one-rank communicator and reduces on it, as libtorch does.
 */

#include "ranks.h"

void Reduce(void) {
  ncclUniqueId id;
  ncclComm_t comm = NULL;
  float value = 1;
  MUST(ncclGetUniqueId(&id));
  MUST(ncclCommInitRank(&comm, 1, id, 0));
  MUST(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL));
  MUST(ncclCommDestroy(comm));
}
