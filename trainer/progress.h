#ifndef TRAINER_PROGRESS_H_
#define TRAINER_PROGRESS_H_

#include <cstdint>

#include "rankwatch/keyed_values.h"

namespace rankwatch::trainer {

// Prints the logged values, averaged since the last line: about twenty lines in all, or on a
// terminal one line that is drawn again and again.
class Progress {
 public:
  explicit Progress(int64_t steps);

  void Add(int64_t step, const KeyedMeans& means);

 private:
  const int64_t steps_;
  const bool terminal_;
  KeyedValues sums_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_PROGRESS_H_
