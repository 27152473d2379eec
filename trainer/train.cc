#include "trainer/train.h"

#include <algorithm>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "rankwatch/communicator.h"
#include "trainer/architecture.h"
#include "trainer/canvas.h"
#include "trainer/device.h"
#include "trainer/logging.h"
#include "trainer/progress.h"
#include "trainer/whole_file.h"

namespace rankwatch::trainer {
namespace {

// A small held-out set is drawn several times, at other sizes and places.
constexpr size_t kMinEvaluated = 1000;

absl::Status StatusOf(const Model& model) {
  return model.error().empty() ? absl::OkStatus() : absl::InternalError("CUDA: " + model.error());
}

std::string WeightBytes(Model& model) {
  const std::vector<float> weights = model.Weights();
  return {reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float)};
}

absl::StatusOr<KeyedMeans> RunStep(const Options& options, const Canvases& canvases, int64_t step,
                                   Model& model, Communicator& communicator) {
  Step();
  // Ranks take consecutive parts of one sequence, so together they act as one rank would.
  const int64_t images = int64_t{options.batch} * communicator.size();
  Loading(true);
  const Batch batch =
      canvases.Take(step * images + communicator.rank() * options.batch, options.batch);
  Loading(false);
  model.Forward(batch, 1.0f / images);

  absl::Status status;
  model.Backward([&](const char* name, float* gradients, size_t count) {
    status.Update(communicator.AllReduce(gradients, count, ncclFloat, ncclSum, {name}));
  });
  const std::vector<Detection> detections = model.Detections();
  status.Update(StatusOf(model));
  if (!status.ok()) return status;
  auto means = ReduceLogged(LoggedValues(batch, detections), options.reduce, communicator);
  if (!means.ok()) return means;

  BeforeUpdate();
  model.Update(LearningRate(step));
  return means;
}

struct Scores {
  double accuracy = 0;
  double mean_iou = 0;
};

Scores Evaluate(Model& model, const Digits& digits, int batch_size) {
  const Canvases canvases = {digits, /*seed=*/0, /*empty_fraction=*/0, /*evaluation=*/true};
  const size_t count = (kMinEvaluated + digits.size() - 1) / digits.size() * digits.size();
  Scores scores;
  for (size_t first = 0; first < count; first += batch_size) {
    const Batch batch = canvases.Take(first, batch_size);
    model.Forward(batch, 0);
    const std::vector<Detection> detections = model.Detections();
    for (size_t i = 0; i < std::min<size_t>(batch_size, count - first); ++i) {
      scores.accuracy += detections[i].label == batch.targets[i].label;
      scores.mean_iou += IntersectionOverUnion(detections[i].box, batch.targets[i].box);
    }
  }
  return {scores.accuracy / count, scores.mean_iou / count};
}

absl::Status Conclude(const Options& options, const DataSet& data, const Place& place,
                      const Device& device, double seconds) {
  const Scores scores = Evaluate(*device.model, data.held_out, options.batch);
  const std::string weights = WeightBytes(*device.model);
  if (absl::Status status = StatusOf(*device.model); !status.ok()) return status;
  std::printf("trained in %.1f s; on %zu held-out digits, accuracy %.3f and mean IoU %.3f\n",
              seconds, data.held_out.size(), scores.accuracy, scores.mean_iou);
  std::fflush(stdout);

  absl::Status status;
  if (!options.save.empty()) status = WriteWholeFile(options.save, weights);
  if (options.summary.empty()) return status;
  status.Update(WriteWholeFile(
      options.summary,
      absl::StrFormat(
          R"({"accuracy": %.6f, "mean_iou": %.6f, "steps": %d, "ranks": %d, "batch": %d, )"
          R"("device": "%s", "seconds": %.3f, "weights_crc32c": "%08x"})"
          "\n",
          scores.accuracy, scores.mean_iou, options.steps, place.size, options.batch, device.name,
          seconds, static_cast<uint32_t>(absl::ComputeCrc32c(weights)))));
  return status;
}

}  // namespace

absl::Status Train(const Options& options, const DataSet& data, const Place& place) {
  absl::StatusOr<Device> device = OpenDevice(place.local_rank, options.batch);
  if (!device.ok()) return device.status();
  Model& model = *device->model;
  model.SetWeights(InitialWeights(options.seed));
  if (absl::Status status = StatusOf(model); !status.ok()) return status;
  const absl::StatusOr<ncclComm_t> comm = Connect(place);
  if (!comm.ok()) return comm.status();
  Communicator communicator(*comm, model.communication_stream(), std::move(device->staging));

  const Canvases canvases = {data.training, options.seed, options.empty_fraction};
  const absl::Time start = absl::Now();
  Progress progress(options.steps, options.log_every);
  absl::Status status;
  for (int64_t step = 0; step < options.steps && status.ok(); ++step) {
    const absl::StatusOr<KeyedMeans> means = RunStep(options, canvases, step, model, communicator);
    status = means.status();
    if (place.rank != 0 || !status.ok()) continue;
    progress.Add(step, *means);
    if (options.save_every > 0 && (step + 1) % options.save_every == 0) {
      status = WriteWholeFile(options.save, WeightBytes(model));
    }
  }
  // After a failure, NCCL kernels may be waiting for ever, and freeing GPU memory would join them.
  status.ok() ? ncclCommDestroy(*comm) : ncclCommAbort(*comm);
  if (place.rank != 0 || !status.ok()) return status;
  return Conclude(options, data, place, *device, absl::ToDoubleSeconds(absl::Now() - start));
}

}  // namespace rankwatch::trainer
