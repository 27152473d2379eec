#ifndef TRAINER_DETECTOR_H_
#define TRAINER_DETECTOR_H_

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "trainer/architecture.h"
#include "trainer/kernels.h"
#include "trainer/model.h"

namespace rankwatch::trainer {

// The forward and backward passes, written once for CpuBackend and CudaBackend.
template <typename Backend, typename T>
class Detector final : public BasicModel<T> {
 public:
  explicit Detector(int batch) : batch_(batch) {
    int largest = 0;
    for (int layer = 0; layer < kLayers; ++layer) {
      const int rows = batch * kShapes[layer].out_pixels();
      layers_[layer] = {New(rows * kShapes[layer].patch()), New(rows * kShapes[layer].outputs),
                        New(rows * kShapes[layer].outputs)};
      largest = std::max(largest, rows * kShapes[layer].patch());
    }
    patch_gradients_ = New(largest);
  }

  void SetWeights(const std::vector<T>& weights) override { backend_.Upload(weights, weights_); }
  std::vector<T> Weights() override { return backend_.Download(weights_, kWeights); }

  void Forward(const Batch& batch, T scale) override {
    backend_.Upload(std::vector<T>(batch.images.begin(), batch.images.end()), images_);
    backend_.Upload(std::vector<T>(batch.masks.begin(), batch.masks.end()), masks_);
    backend_.Upload(batch.targets, targets_);
    Apply<kStem>(images_);
    Apply<kMiddle>(layers_[kStem].output);
    Apply<kTop>(layers_[kMiddle].output);
    Apply<kHidden>(layers_[kTop].output);
    Apply<kMaskHead>(layers_[kStem].output);
    Apply<kBoxHead>(layers_[kHidden].output);
    Apply<kClassHead>(layers_[kHidden].output);
    const Buffers &classes = layers_[kClassHead], &boxes = layers_[kBoxHead],
                  &masks = layers_[kMaskHead];
    backend_.Map(1, batch_,
                 ScoreDetection<T>{targets_, classes.output, boxes.output, scale, classes.gradient,
                                   boxes.gradient, detections_});
    backend_.Map(batch_, kCanvasPixels,
                 ScoreMask<T>{targets_, masks_, masks.output, scale, masks.gradient, mask_losses_});
  }

  std::vector<Detection> Detections() override {
    std::vector<Detection> detections = backend_.Download(detections_, batch_);
    const std::vector<T> losses = backend_.Download(mask_losses_, batch_ * kCanvasPixels);
    for (int image = 0; image < batch_; ++image) {
      const auto first = losses.begin() + image * kCanvasPixels;
      detections[image].mask_loss = std::accumulate(first, first + kCanvasPixels, 0.0);
    }
    return detections;
  }

  void Backward(const typename BasicModel<T>::GradientsReady& ready) override {
    constexpr int kSplit = WeightOffset(kHidden);
    Reverse<kClassHead>(layers_[kHidden].gradient, /*accumulate=*/false);
    Reverse<kBoxHead>(layers_[kHidden].gradient, /*accumulate=*/true);
    Reverse<kMaskHead>(layers_[kStem].gradient, /*accumulate=*/false);
    Reverse<kHidden>(layers_[kTop].gradient, /*accumulate=*/false);
    backend_.CommunicateAfterCompute();
    ready("head gradients", gradients_ + kSplit, kWeights - kSplit);

    Reverse<kTop>(layers_[kMiddle].gradient, /*accumulate=*/false);
    Reverse<kMiddle>(layers_[kStem].gradient, /*accumulate=*/true);
    Reverse<kStem>(nullptr, /*accumulate=*/false);
    backend_.CommunicateAfterCompute();
    ready("backbone gradients", gradients_, kSplit);
  }

  void Update(T learning_rate) override {
    backend_.ComputeAfterCommunication();
    backend_.Map(1, kWeights, AdamUpdate<T>{gradients_, weights_, means_, squares_, learning_rate});
  }

  cudaStream_t communication_stream() const override { return backend_.communication_stream(); }
  std::string error() const override { return backend_.error(); }

 private:
  struct Buffers {
    T* patches;   // [batch * out pixel, patch]
    T* output;    // [batch * out pixel, outputs]
    T* gradient;  // Of the output.
  };

  // Zeroed, and owned by the backend.
  template <typename Element = T>
  Element* New(size_t count) {
    return static_cast<Element*>(backend_.Allocate(count * sizeof(Element)));
  }

  template <Layer L>
  void Apply(const T* input) {
    constexpr LayerShape S = kShapes[L];
    const Buffers& layer = layers_[L];
    const int rows = batch_ * S.out_pixels();
    backend_.Map(rows * (S.taps() + 1), S.channels, GatherPatches<T, S>{input, layer.patches});
    backend_.Multiply(rows, S.outputs, S.patch(), layer.patches, /*transpose_a=*/false,
                      weights_ + WeightOffset(L), /*transpose_b=*/false, layer.output);
    if (S.relu) backend_.Map(1, rows * S.outputs, Rectify<T>{layer.output, layer.output});
  }

  template <Layer L>
  void Reverse(T* input_gradient, bool accumulate) {
    constexpr LayerShape S = kShapes[L];
    const Buffers& layer = layers_[L];
    const int rows = batch_ * S.out_pixels();
    if (S.relu) backend_.Map(1, rows * S.outputs, Rectify<T>{layer.output, layer.gradient});
    backend_.Multiply(S.patch(), S.outputs, rows, layer.patches, /*transpose_a=*/true,
                      layer.gradient, /*transpose_b=*/false, gradients_ + WeightOffset(L));
    if (input_gradient == nullptr) return;
    backend_.Multiply(rows, S.patch(), S.outputs, layer.gradient, /*transpose_a=*/false,
                      weights_ + WeightOffset(L), /*transpose_b=*/true, patch_gradients_);
    backend_.Map(batch_ * S.side * S.side, S.channels,
                 SumPatchGradients<T, S>{patch_gradients_, input_gradient, accumulate});
  }

  Backend backend_;
  const int batch_;
  T* const weights_ = New(kWeights);
  T* const gradients_ = New(kWeights);
  T* const means_ = New(kWeights);
  T* const squares_ = New(kWeights);
  T* const images_ = New(batch_ * kCanvasPixels);
  T* const masks_ = New(batch_ * kCanvasPixels);
  T* const mask_losses_ = New(batch_ * kCanvasPixels);
  Target* const targets_ = New<Target>(batch_);
  Detection* const detections_ = New<Detection>(batch_);
  Buffers layers_[kLayers] = {};
  T* patch_gradients_ = nullptr;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_DETECTOR_H_
