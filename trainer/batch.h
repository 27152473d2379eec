#ifndef TRAINER_BATCH_H_
#define TRAINER_BATCH_H_

#include <vector>

namespace rankwatch::trainer {

inline constexpr int kCanvasSide = 24;
inline constexpr int kCanvasPixels = kCanvasSide * kCanvasSide;

// The classes are the ten digits, then the background.
inline constexpr int kBackground = 10;
inline constexpr int kClasses = 11;

// Left, top, right and bottom, as fractions of the canvas.
struct Box {
  float edges[4];
};

struct Target {
  int label;
  Box box;  // Meaningless for the background.
};

struct Batch {
  std::vector<float> images;  // [batch, side, side]
  std::vector<float> masks;   // [batch, side, side]: 1 where there is ink.
  std::vector<Target> targets;
};

// What the detector made of one image. The box and mask losses are zero for the background.
struct Detection {
  int label;
  Box box;
  double class_loss;
  double box_loss;
  double mask_loss;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_BATCH_H_
