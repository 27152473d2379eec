// The values that a step logs, and their means over the ranks.

#ifndef TRAINER_LOGGING_H_
#define TRAINER_LOGGING_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "rankwatch/communicator.h"
#include "trainer/batch.h"

namespace rankwatch::trainer {

using Logged = std::vector<std::pair<std::string, Weighted>>;

// loss_cls, acc, loss_bbox, loss_mask and loss. As in most detectors, the box and mask losses are
// means over the ground-truth boxes, so a batch with none does not have them.
Logged LoggedValues(const Batch& batch, const std::vector<Detection>& detections);

// `how` is the value of --reduce.
absl::StatusOr<KeyedMeans> ReduceLogged(const Logged& logged, const std::string& how,
                                        Communicator& communicator);

}  // namespace rankwatch::trainer

#endif  // TRAINER_LOGGING_H_
