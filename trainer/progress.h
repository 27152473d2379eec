#ifndef TRAINER_PROGRESS_H_
#define TRAINER_PROGRESS_H_

#include <cstdint>

#include "rankwatch/keyed_values.h"

namespace rankwatch::trainer {

// Prints the logged values, averaged since the last line: on a terminal, as one line that is drawn
// again and again.
class Progress {
 public:
  // `interval` is in steps; zero chooses one.
  Progress(int64_t steps, int64_t interval);

  void Add(int64_t step, const KeyedMeans& means);

 private:
  const int64_t steps_;
  const bool terminal_;
  const int64_t interval_;
  KeyedValues sums_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_PROGRESS_H_
