#ifndef TRAINER_MODEL_H_
#define TRAINER_MODEL_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "trainer/batch.h"

namespace rankwatch::trainer {

// The detector on some device. On a GPU the calls only queue work, unless they return its result.
template <typename T>
class BasicModel {
 public:
  // Gradients in the device's memory, which may be reduced on communication_stream().
  using GradientsReady = std::function<void(const char* name, T* gradients, size_t count)>;

  virtual ~BasicModel() = default;

  virtual void SetWeights(const std::vector<T>& weights) = 0;
  virtual std::vector<T> Weights() = 0;

  // The loss is `scale` times the sum of every image's three losses.
  virtual void Forward(const Batch& batch, T scale) = 0;
  virtual std::vector<Detection> Detections() = 0;

  // Calls `ready` for each part of the gradients, while later parts are still to be computed.
  virtual void Backward(const GradientsReady& ready) = 0;

  // Runs after what has been queued on communication_stream().
  virtual void Update(T learning_rate) = 0;

  virtual cudaStream_t communication_stream() const = 0;

  // The device's first failure, if it has had one.
  virtual std::string error() const = 0;
};

using Model = BasicModel<float>;

}  // namespace rankwatch::trainer

#endif  // TRAINER_MODEL_H_
