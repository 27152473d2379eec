#include "trainer/logging.h"

#include "absl/strings/str_cat.h"

namespace rankwatch::trainer {
namespace {

// The loop that most training code has. It is right only while every rank has the same keys.
absl::StatusOr<KeyedMeans> ReduceEach(const Logged& logged, Communicator& communicator) {
  std::vector<std::string> keys;
  for (const auto& [key, entry] : logged) keys.push_back(key);
  KeyedMeans means;
  for (const auto& [key, entry] : logged) {
    const absl::StatusOr<float> mean = communicator.Mean(entry.value, {key, keys});
    if (!mean.ok()) return mean.status();
    means[key] = *mean;
  }
  return means;
}

}  // namespace

Logged LoggedValues(const Batch& batch, const std::vector<Detection>& detections) {
  const double images = detections.size();
  double boxes = 0, correct = 0, class_loss = 0, box_loss = 0, mask_loss = 0;
  for (size_t i = 0; i < detections.size(); ++i) {
    boxes += batch.targets[i].label != kBackground;
    correct += batch.targets[i].label == detections[i].label;
    class_loss += detections[i].class_loss;
    box_loss += detections[i].box_loss;
    mask_loss += detections[i].mask_loss;
  }
  Logged logged = {{"loss_cls", {class_loss / images, images}},
                   {"acc", {correct / images, images}}};
  if (boxes > 0) {
    logged.push_back({"loss_bbox", {box_loss / boxes, boxes}});
    logged.push_back({"loss_mask", {mask_loss / boxes, boxes}});
  } else {
    Note(absl::StrCat("the batch was empty: 0 ground-truth boxes in ", images,
                      images == 1 ? " image" : " images"));
  }
  logged.push_back({"loss", {(class_loss + box_loss + mask_loss) / images, images}});
  return logged;
}

absl::StatusOr<KeyedMeans> ReduceLogged(const Logged& logged, const std::string& how,
                                        Communicator& communicator) {
  if (how == "per-key") return ReduceEach(logged, communicator);
  const KeyedOptions options = {how == "zero" ? OnMissing::kZero : OnMissing::kPresent,
                                /*zero_weight=*/logged.front().second.weight};
  return communicator.AllReduceKeyed({logged.begin(), logged.end()}, options);
}

}  // namespace rankwatch::trainer
