#ifndef TRAINER_TRAIN_H_
#define TRAINER_TRAIN_H_

#include "absl/status/status.h"
#include "trainer/digits.h"
#include "trainer/launch.h"
#include "trainer/options.h"

namespace rankwatch::trainer {

// All that one rank does. Rank 0 also prints, saves and evaluates.
absl::Status Train(const Options& options, const DataSet& data, const Place& place);

}  // namespace rankwatch::trainer

#endif  // TRAINER_TRAIN_H_
