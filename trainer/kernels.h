// The detector's maths, apart from matrix products. Each kernel computes one element (row, column)
// and writes nothing that another element does, so the CPU runs it in two loops and the GPU in one
// thread per element. Tensors are [batch, y, x, channel].

#ifndef TRAINER_KERNELS_H_
#define TRAINER_KERNELS_H_

#include <cmath>

#include "trainer/batch.h"

#ifdef __CUDACC__
#define RANKWATCH_KERNEL __host__ __device__ inline
#else
#define RANKWATCH_KERNEL [[gnu::always_inline]] inline
#endif

namespace rankwatch::trainer {

// A convolution. A dense layer is one whose window is its whole input.
struct LayerShape {
  int side;
  int channels;
  int window;
  int stride;
  int padding;
  int outputs;
  bool relu;

  constexpr int out_side() const { return (side + 2 * padding - window) / stride + 1; }
  constexpr int out_pixels() const { return out_side() * out_side(); }
  constexpr int taps() const { return window * window; }
  // A patch ends with a constant one, which makes the bias a row of the weights.
  constexpr int patch() const { return taps() * channels + 1; }
  constexpr int weights() const { return patch() * outputs; }
};

// Rows: [batch, out pixel, tap or bias]. Columns: channels.
template <typename T, LayerShape S>
struct GatherPatches {
  static constexpr int kColumns = S.channels;
  const T* input;
  T* patches;  // [batch * out pixel, patch]

  RANKWATCH_KERNEL void operator()(int row, int channel) const {
    const int tap = row % (S.taps() + 1), out = row / (S.taps() + 1);
    const int image = out / S.out_pixels(), pixel = out % S.out_pixels();
    const int y = pixel / S.out_side() * S.stride + tap / S.window - S.padding;
    const int x = pixel % S.out_side() * S.stride + tap % S.window - S.padding;
    T* to = patches + out * S.patch() + tap * S.channels;
    if (tap == S.taps()) {
      if (channel == 0) *to = 1;
    } else if (y < 0 || y >= S.side || x < 0 || x >= S.side) {
      to[channel] = 0;
    } else {
      to[channel] = input[((image * S.side + y) * S.side + x) * S.channels + channel];
    }
  }
};

// The reverse of GatherPatches. Rows: [batch, input pixel]. Columns: channels.
template <typename T, LayerShape S>
struct SumPatchGradients {
  static constexpr int kColumns = S.channels;
  const T* patch_gradients;
  T* input_gradient;
  bool accumulate;  // For an input that feeds a second layer.

  RANKWATCH_KERNEL void operator()(int row, int channel) const {
    const int image = row / (S.side * S.side);
    const int y = row / S.side % S.side + S.padding, x = row % S.side + S.padding;
    T sum = accumulate ? input_gradient[row * S.channels + channel] : 0;
    for (int oy = First(y); oy <= Last(y); ++oy) {
      for (int ox = First(x); ox <= Last(x); ++ox) {
        const int out = (image * S.out_side() + oy) * S.out_side() + ox;
        const int tap = (y - oy * S.stride) * S.window + x - ox * S.stride;
        sum += patch_gradients[out * S.patch() + tap * S.channels + channel];
      }
    }
    input_gradient[row * S.channels + channel] = sum;
  }

  // The outputs whose windows cover a padded coordinate.
  RANKWATCH_KERNEL static int First(int at) {
    return at < S.window ? 0 : (at - S.window) / S.stride + 1;
  }
  RANKWATCH_KERNEL static int Last(int at) {
    return at / S.stride < S.out_side() ? at / S.stride : S.out_side() - 1;
  }
};

// Zeroes `values` where `outputs` is not positive: ReLU itself, or its gradient. One row.
template <typename T>
struct Rectify {
  const T* outputs;
  T* values;

  RANKWATCH_KERNEL void operator()(int, int i) const {
    const T value = values[i];
    values[i] = outputs[i] > 0 ? value : 0;
  }
};

// Cross-entropy of the class, and smooth L1 of the box. One row. Columns: batch.
template <typename T>
struct ScoreDetection {
  const Target* targets;
  const T* logits;   // [batch, class]
  const T* offsets;  // [batch, edge], from a box in the middle.
  T scale;           // Of the gradients.
  T* logit_gradients;
  T* offset_gradients;
  Detection* detections;

  static constexpr float kOffsetUnit = 0.125f;
  static constexpr float kSmoothWithin = 0.125f;

  RANKWATCH_KERNEL void operator()(int, int image) const {
    const Target& target = targets[image];
    const T* logit = logits + image * kClasses;
    Detection found = {};
    for (int c = 1; c < kClasses; ++c) {
      if (logit[c] > logit[found.label]) found.label = c;
    }
    T total = 0;
    for (int c = 0; c < kClasses; ++c) total += std::exp(logit[c] - logit[found.label]);
    found.class_loss = std::log(total) + logit[found.label] - logit[target.label];
    for (int c = 0; c < kClasses; ++c) {
      const T probability = std::exp(logit[c] - logit[found.label]) / total;
      logit_gradients[image * kClasses + c] = scale * (probability - (c == target.label));
    }

    for (int e = 0; e < 4; ++e) {
      const T middle = e < 2 ? 0.25f : 0.75f, offset = offsets[image * 4 + e];
      found.box.edges[e] = static_cast<float>(middle + kOffsetUnit * offset);
      const T error =
          target.label == kBackground ? 0 : offset - (target.box.edges[e] - middle) / kOffsetUnit;
      const bool near = std::fabs(error) < kSmoothWithin;
      const T loss =
          near ? error * error / (2 * kSmoothWithin) : std::fabs(error) - kSmoothWithin / 2;
      found.box_loss += loss / 4;
      const T slope = near ? error / kSmoothWithin : (error > 0 ? 1 : -1);
      offset_gradients[image * 4 + e] = scale * slope / 4;
    }
    detections[image] = found;
  }
};

// Binary cross-entropy of the mask. Each cell of a half-size grid predicts its 2x2 pixels.
// Rows: batch. Columns: [cell, pixel of the cell].
template <typename T>
struct ScoreMask {
  const Target* targets;
  const T* masks;
  const T* logits;
  T scale;
  T* gradients;
  T* losses;  // Each pixel's share of its image's loss.

  RANKWATCH_KERNEL void operator()(int image, int column) const {
    const int cell = column / 4, i = image * kCanvasPixels + column;
    const int y = cell / (kCanvasSide / 2) * 2 + column % 4 / 2;
    const int x = cell % (kCanvasSide / 2) * 2 + column % 2;
    const T ink = masks[image * kCanvasPixels + y * kCanvasSide + x], logit = logits[i];
    const T share = targets[image].label == kBackground ? 0 : T{1} / kCanvasPixels;
    const T decay = std::exp(-std::fabs(logit));
    losses[i] = share * ((logit > 0 ? logit : 0) - logit * ink + std::log(1 + decay));
    gradients[i] = scale * share * ((logit > 0 ? 1 : decay) / (1 + decay) - ink);
  }
};

// One row. Columns: weights.
template <typename T>
struct AdamUpdate {
  const T* gradients;
  T* weights;
  T* means;
  T* squares;
  T rate;  // With Adam's correction for the early steps.

  static constexpr float kMeanDecay = 0.9f;
  static constexpr float kSquareDecay = 0.999f;
  // Large enough that a gradient which is only rounding error moves nothing.
  static constexpr float kEpsilon = 1e-4f;
  // Keeps the averages of a unit that gets no gradient from becoming denormal, which is slow.
  static constexpr float kFloor = 1e-15f;

  RANKWATCH_KERNEL void operator()(int, int i) const {
    const T gradient = gradients[i] + kFloor;
    const T mean = kMeanDecay * means[i] + (1 - kMeanDecay) * gradient;
    const T square = kSquareDecay * squares[i] + (1 - kSquareDecay) * gradient * gradient;
    means[i] = mean;
    squares[i] = square;
    weights[i] -= rate * mean / (std::sqrt(square) + kEpsilon);
  }
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_KERNELS_H_
