#ifndef TRAINER_CANVAS_H_
#define TRAINER_CANVAS_H_

#include <cstdint>

#include "trainer/batch.h"
#include "trainer/digits.h"

namespace rankwatch::trainer {

// An endless sequence of canvases: noise, and on most of them one digit of random size and place.
// A canvas depends only on the seed and its number, so ranks need not agree on anything to share
// the sequence.
struct Canvases {
  const Digits& digits;
  uint64_t seed;
  double empty_fraction;
  bool in_order = false;  // Go through the digits in turn, instead of drawing them at random.

  Batch Take(uint64_t first, int count) const;
};

float IntersectionOverUnion(const Box& a, const Box& b);

}  // namespace rankwatch::trainer

#endif  // TRAINER_CANVAS_H_
