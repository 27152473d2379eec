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
  // Go through the digits in turn and as they were written. For training they are drawn at random,
  // and tilted, narrowed and faded at random.
  bool evaluation = false;

  Batch Take(uint64_t first, int count) const;
};

float IntersectionOverUnion(const Box& a, const Box& b);

}  // namespace rankwatch::trainer

#endif  // TRAINER_CANVAS_H_
