#include "trainer/canvas.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace rankwatch::trainer {
namespace {

constexpr float kSmallestDigit = 13, kLargestDigit = 19;
constexpr float kNoise = 0.15f;
constexpr float kInk = 0.4f;

// Bilinear, at a point given as fractions of the digit's height and width.
float InkAt(const Digits& digits, size_t digit, float v, float u) {
  const float y = v * digits.height - 0.5f, x = u * digits.width - 0.5f;
  const int top = static_cast<int>(std::floor(y)), left = static_cast<int>(std::floor(x));
  float ink = 0;
  for (int row = std::max(top, 0); row <= std::min(top + 1, digits.height - 1); ++row) {
    for (int column = std::max(left, 0); column <= std::min(left + 1, digits.width - 1); ++column) {
      ink += (1 - std::abs(y - row)) * (1 - std::abs(x - column)) *
             digits.pixels[(digit * digits.height + row) * digits.width + column];
    }
  }
  return ink / 255;
}

// Draws the digit, and returns the box around its ink.
Box Draw(const Digits& digits, size_t digit, bool distort, std::mt19937_64& random, float* image,
         float* mask) {
  std::uniform_real_distribution<float> unit;
  const float side = std::lerp(kSmallestDigit, kLargestDigit, unit(random));
  const float left = unit(random) * (kCanvasSide - side), top = unit(random) * (kCanvasSide - side);
  const auto vary = [&](float most) { return distort ? std::lerp(-most, most, unit(random)) : 0; };
  const float slant = vary(0.3f), tilt = vary(0.2f), narrowing = 1 + vary(0.2f),
              gain = 1 + vary(0.25f);
  Box box = {{1, 1, 0, 0}};
  auto& [x0, y0, x1, y1] = box.edges;
  for (int y = 0; y < kCanvasSide; ++y) {
    for (int x = 0; x < kCanvasSide; ++x) {
      const float v = (y + 0.5f - top) / side - 0.5f, u = (x + 0.5f - left) / side - 0.5f;
      const float ink = InkAt(digits, digit, 0.5f + v + tilt * u, 0.5f + narrowing * u + slant * v);
      image[y * kCanvasSide + x] += gain * ink;
      if (ink < kInk) continue;
      mask[y * kCanvasSide + x] = 1;
      x0 = std::min(x0, 1.0f * x / kCanvasSide);
      y0 = std::min(y0, 1.0f * y / kCanvasSide);
      x1 = std::max(x1, (x + 1.0f) / kCanvasSide);
      y1 = std::max(y1, (y + 1.0f) / kCanvasSide);
    }
  }
  // A digit that is too faint to leave ink has the box in which it was drawn.
  if (x1 > x0) return box;
  return {{left / kCanvasSide, top / kCanvasSide, (left + side) / kCanvasSide,
           (top + side) / kCanvasSide}};
}

float Area(float left, float top, float right, float bottom) {
  return std::max(right - left, 0.0f) * std::max(bottom - top, 0.0f);
}

}  // namespace

Batch Canvases::Take(uint64_t first, int count) const {
  Batch batch = {std::vector<float>(count * kCanvasPixels),
                 std::vector<float>(count * kCanvasPixels)};
  for (int i = 0; i < count; ++i) {
    std::mt19937_64 random(seed * 0x9e3779b97f4a7c15 + first + i);
    float* image = &batch.images[i * kCanvasPixels];
    std::uniform_real_distribution<float> noise(-kNoise, kNoise);
    std::generate_n(image, kCanvasPixels, [&] { return noise(random); });
    if (std::bernoulli_distribution(empty_fraction)(random)) {
      batch.targets.push_back({kBackground});
      continue;
    }
    const size_t digit = (evaluation ? first + i : random()) % digits.size();
    batch.targets.push_back({digits.labels[digit], Draw(digits, digit, !evaluation, random, image,
                                                        &batch.masks[i * kCanvasPixels])});
  }
  return batch;
}

float IntersectionOverUnion(const Box& a, const Box& b) {
  const float *p = a.edges, *q = b.edges;
  const float both =
      Area(std::max(p[0], q[0]), std::max(p[1], q[1]), std::min(p[2], q[2]), std::min(p[3], q[3]));
  return both > 0 ? both / (Area(p[0], p[1], p[2], p[3]) + Area(q[0], q[1], q[2], q[3]) - both) : 0;
}

}  // namespace rankwatch::trainer
