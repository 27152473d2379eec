#include "trainer/architecture.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

namespace rankwatch::trainer {

std::vector<float> InitialWeights(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> weights(kWeights);
  for (int layer = 0; layer < kLayers; ++layer) {
    const LayerShape& shape = kShapes[layer];
    const int inputs = shape.patch() - 1;
    const float bound = std::sqrt((shape.relu ? 6.0f : 1.0f) / inputs);
    std::uniform_real_distribution<float> uniform(-bound, bound);
    std::generate_n(weights.begin() + WeightOffset(layer), inputs * shape.outputs,
                    [&] { return uniform(random); });
  }
  return weights;
}

float LearningRate(int64_t step) {
  constexpr double kPeak = 3e-3, kFloor = 0.01, kWarmUpSteps = 100, kDecaySteps = 6000;
  const double count = step + 1.0;
  const double cosine = (1 + std::cos(std::numbers::pi * std::min(step / kDecaySteps, 1.0))) / 2;
  const double correction = std::sqrt(1 - std::pow(AdamUpdate<float>::kSquareDecay, count)) /
                            (1 - std::pow(AdamUpdate<float>::kMeanDecay, count));
  return static_cast<float>(kPeak * std::min(count / kWarmUpSteps, 1.0) * std::max(cosine, kFloor) *
                            correction);
}

}  // namespace rankwatch::trainer
