#include "trainer/detector.h"

#include <random>

#include "gtest/gtest.h"
#include "trainer/canvas.h"
#include "trainer/cpu_backend.h"

namespace rankwatch::trainer {
namespace {

using Exact = Detector<CpuBackend, double>;

std::vector<double> RandomWeights() {
  const std::vector<float> initial = InitialWeights(3);
  std::vector<double> weights(initial.begin(), initial.end());
  std::mt19937 random(3);
  for (double& weight : weights) weight += std::uniform_real_distribution(-0.02, 0.02)(random);
  return weights;
}

double Loss(Exact& model, const std::vector<double>& weights, const Batch& batch) {
  model.SetWeights(weights);
  model.Forward(batch, 1);
  double loss = 0;
  for (const Detection& d : model.Detections()) loss += d.class_loss + d.box_loss + d.mask_loss;
  return loss;
}

template <typename T>
std::vector<T> Gradients(BasicModel<T>& model) {
  std::vector<T> all;
  model.Backward(
      [&](const char*, T* part, size_t count) { all.insert(all.begin(), part, part + count); });
  return all;
}

TEST(Detector, GradientsMatchFiniteDifferencesInEveryLayer) {
  const DataSet data = BuiltInDigits();
  Batch batch = Canvases{data.training, 1, /*empty_fraction=*/0}.Take(0, 3);
  batch.targets[1].label = kBackground;
  std::vector<double> weights = RandomWeights();
  Exact model(3);
  Loss(model, weights, batch);
  const std::vector<double> gradients = Gradients(model);
  ASSERT_EQ(gradients.size(), kWeights);

  constexpr double kStep = 1e-6;
  std::mt19937 random(1);
  for (int layer = 0; layer < kLayers; ++layer) {
    int nonzero = 0;
    for (int sample = 0; sample < 40; ++sample) {
      // The first few are biases, which are the last row.
      const int i = sample < 4 ? WeightOffset(layer + 1) - 1 - sample
                               : WeightOffset(layer) + random() % kShapes[layer].weights();
      const double weight = weights[i];
      weights[i] = weight + kStep;
      const double above = Loss(model, weights, batch);
      weights[i] = weight - kStep;
      const double below = Loss(model, weights, batch);
      weights[i] = weight;
      EXPECT_NEAR(gradients[i], (above - below) / (2 * kStep), 1e-7) << "layer " << layer;
      nonzero += std::abs(gradients[i]) > 1e-4;
    }
    EXPECT_GE(nonzero, 8) << "layer " << layer;
  }
}

TEST(Detector, SinglePrecisionAgreesWithDouble) {
  const DataSet data = BuiltInDigits();
  const Batch batch = Canvases{data.training, 2, /*empty_fraction=*/0}.Take(0, 2);
  const std::vector<double> weights = RandomWeights();
  Exact exact(2);
  Loss(exact, weights, batch);
  const std::vector<double> expected = Gradients(exact);

  Detector<CpuBackend, float> fast(2);
  fast.SetWeights({weights.begin(), weights.end()});
  fast.Forward(batch, 1);
  const std::vector<float> gradients = Gradients(fast);
  for (int i = 0; i < kWeights; ++i) ASSERT_NEAR(gradients[i], expected[i], 1e-5);
}

TEST(Detector, BackgroundGivesTheBoxAndMaskHeadsNoGradient) {
  const DataSet data = BuiltInDigits();
  Exact model(2);
  EXPECT_GT(
      Loss(model, RandomWeights(), Canvases{data.training, 1, /*empty_fraction=*/1}.Take(0, 2)), 0);
  const std::vector<double> gradients = Gradients(model);
  for (int i = WeightOffset(kMaskHead); i < WeightOffset(kClassHead); ++i)
    ASSERT_EQ(gradients[i], 0);
}

TEST(Detector, FirstUpdateMovesAWeightAgainstItsGradient) {
  double gradient = 2, weight = 1, mean = 0, square = 0;
  AdamUpdate<double>{&gradient, &weight, &mean, &square, /*rate=*/0.5}(0, 0);
  EXPECT_NEAR(weight, 1 - 0.5 * 0.2 / (std::sqrt(0.004) + 1e-4), 1e-4);
}

TEST(Canvases, BoxIsTightAroundTheMask) {
  const DataSet data = BuiltInDigits();
  const Batch batch = Canvases{data.training, 5, /*empty_fraction=*/0}.Take(0, 1);
  int top = kCanvasSide, right = 0;
  for (int pixel = 0; pixel < kCanvasPixels; ++pixel) {
    if (batch.masks[pixel] == 0) continue;
    top = std::min(top, pixel / kCanvasSide);
    right = std::max(right, pixel % kCanvasSide + 1);
  }
  EXPECT_FLOAT_EQ(batch.targets[0].box.edges[1] * kCanvasSide, top);
  EXPECT_FLOAT_EQ(batch.targets[0].box.edges[2] * kCanvasSide, right);
}

TEST(Canvases, MeasuresOverlap) {
  EXPECT_FLOAT_EQ(IntersectionOverUnion({{0, 0, 2, 2}}, {{1, 0, 3, 2}}), 1.0f / 3);
  EXPECT_EQ(IntersectionOverUnion({{0, 0, 1, 1}}, {{2, 2, 3, 3}}), 0);
}

}  // namespace
}  // namespace rankwatch::trainer
