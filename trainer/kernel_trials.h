// Runs each kernel and each kind of matrix product once, on inputs that are the same for any
// backend.

#ifndef TRAINER_KERNEL_TRIALS_H_
#define TRAINER_KERNEL_TRIALS_H_

#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "trainer/architecture.h"
#include "trainer/kernels.h"

namespace rankwatch::trainer {

struct TrialResults {
  std::map<std::string, std::vector<double>> by_kernel;
  std::string error;
};

TrialResults RunTrialsOnGpu();

template <typename Backend, typename T>
class KernelTrials {
 public:
  TrialResults Run() {
    [this]<int... L>(std::integer_sequence<int, L...>) {
      (TryLayer<kShapes[L]>(), ...);
    }(std::make_integer_sequence<int, kLayers>());
    TryScores();
    TryUpdate();
    results_.error = backend_.error();
    return results_;
  }

 private:
  // Odd, so that the last block of threads is never full.
  static constexpr int kBatch = 7;

  template <typename Element>
  Element* Copy(const std::vector<Element>& values) {
    auto* copy = static_cast<Element*>(backend_.Allocate(values.size() * sizeof(Element)));
    backend_.Upload(values, copy);
    return copy;
  }

  T* Random(size_t count, float low = -1, float high = 1) {
    std::vector<T> values(count);
    for (T& value : values) value = std::uniform_real_distribution<float>(low, high)(random_);
    return Copy(values);
  }

  void Keep(const char* kernel, const T* values, size_t count) {
    for (const T value : backend_.Download(values, count)) {
      results_.by_kernel[kernel].push_back(value);
    }
  }

  template <LayerShape S>
  void TryLayer() {
    constexpr int kRows = kBatch * S.out_pixels(), kPixels = kBatch * S.side * S.side;
    T* patches = Random(kRows * S.patch());
    T* input = Random(kPixels * S.channels);
    backend_.Map(kRows * (S.taps() + 1), S.channels, GatherPatches<T, S>{input, patches});
    Keep("GatherPatches", patches, kRows * S.patch());
    for (const bool accumulate : {true, false}) {
      backend_.Map(kPixels, S.channels,
                   SumPatchGradients<T, S>{Random(kRows * S.patch()), input, accumulate});
      Keep("SumPatchGradients", input, kPixels * S.channels);
    }
    backend_.Map(1, kRows * S.patch(), Rectify<T>{Random(kRows * S.patch()), patches});
    Keep("Rectify", patches, kRows * S.patch());

    TryProduct(kRows, S.outputs, S.patch(), false, false);
    TryProduct(S.patch(), S.outputs, kRows, true, false);
    TryProduct(kRows, S.patch(), S.outputs, false, true);
  }

  void TryProduct(int m, int n, int k, bool transpose_a, bool transpose_b) {
    const T* a = Random(m * k);
    const T* b = Random(k * n);
    T* product = Random(m * n);
    backend_.Multiply(m, n, k, a, transpose_a, b, transpose_b, product);
    Keep("Multiply", product, m * n);
  }

  void TryScores() {
    std::vector<Target> wanted(kBatch);
    for (int i = 0; i < kBatch; ++i) wanted[i] = {kBackground - i, {{0.2, 0.3, 0.7, 0.8}}};
    const Target* targets = Copy(wanted);
    T* classes = Random(kBatch * kClasses);
    T* boxes = Random(kBatch * 4);
    Detection* detections = Copy(std::vector<Detection>(kBatch));
    backend_.Map(1, kBatch,
                 ScoreDetection<T>{targets, Random(kBatch * kClasses, -5, 5), Random(kBatch * 4), 2,
                                   classes, boxes, detections});
    Keep("ScoreDetection", classes, kBatch * kClasses);
    Keep("ScoreDetection", boxes, kBatch * 4);
    std::vector<double>& kept = results_.by_kernel["ScoreDetection"];
    for (const Detection& found : backend_.Download(detections, kBatch)) {
      kept.insert(kept.end(), {1.0 * found.label, found.class_loss, found.box_loss});
      kept.insert(kept.end(), found.box.edges, found.box.edges + 4);
    }

    constexpr int kCount = kBatch * kCanvasPixels;
    T* gradients = Random(kCount);
    T* losses = Random(kCount);
    backend_.Map(
        kBatch, kCanvasPixels,
        ScoreMask<T>{targets, Random(kCount, 0, 1), Random(kCount, -5, 5), 2, gradients, losses});
    Keep("ScoreMask", gradients, kCount);
    Keep("ScoreMask", losses, kCount);
  }

  void TryUpdate() {
    const AdamUpdate<T> update = {Random(kWeights), Random(kWeights), Random(kWeights),
                                  Random(kWeights, 0.5, 1), 1};
    backend_.Map(1, kWeights, update);
    Keep("AdamUpdate", update.weights, kWeights);
    Keep("AdamUpdate", update.means, kWeights);
    Keep("AdamUpdate", update.squares, kWeights);
  }

  Backend backend_;
  std::mt19937 random_;
  TrialResults results_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_KERNEL_TRIALS_H_
