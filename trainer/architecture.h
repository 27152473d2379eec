//   image 24x24 -> stem 12x12x16 -> middle 6x6x32 -> top 3x3x48 -> hidden 96 -> class 11
//                   |                                                      '-> box 4
//                   '-> mask 12x12x4, which is 24x24

#ifndef TRAINER_ARCHITECTURE_H_
#define TRAINER_ARCHITECTURE_H_

#include <cstdint>
#include <vector>

#include "trainer/kernels.h"

namespace rankwatch::trainer {

// In the order of their weights, which is the reverse of the order of their gradients.
enum Layer { kStem, kMiddle, kTop, kHidden, kMaskHead, kBoxHead, kClassHead, kLayers };

inline constexpr LayerShape kShapes[kLayers] = {
    // side, channels, window, stride, padding, outputs, relu
    {kCanvasSide, 1, 5, 2, 2, 16, true}, {12, 16, 3, 2, 1, 32, true}, {6, 32, 3, 2, 1, 48, true},
    {3, 48, 3, 1, 0, 96, true},          {12, 16, 1, 1, 0, 4, false}, {1, 96, 1, 1, 0, 4, false},
    {1, 96, 1, 1, 0, kClasses, false},
};

// Where a layer's [patch, outputs] matrix starts among all the weights.
constexpr int WeightOffset(int layer) {
  return layer == 0 ? 0 : WeightOffset(layer - 1) + kShapes[layer - 1].weights();
}
inline constexpr int kWeights = WeightOffset(kLayers);

std::vector<float> InitialWeights(uint64_t seed);

// Adam's step size. It does not depend on the length of the run, so a short run is the start of a
// long one.
float LearningRate(int64_t step);

}  // namespace rankwatch::trainer

#endif  // TRAINER_ARCHITECTURE_H_
