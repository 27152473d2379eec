#ifndef RANKWATCH_KEYED_VALUES_H_
#define RANKWATCH_KEYED_VALUES_H_

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace rankwatch {

// A value's weight is what it is a mean of, such as the samples in the rank's batch.
struct Weighted {
  // NOLINTNEXTLINE(google-explicit-constructor): a plain number is a value of weight one.
  Weighted(double value = 0, double weight = 1) : value(value), weight(weight) {}
  double value;
  double weight;
};

using KeyedValues = std::map<std::string, Weighted>;
using KeyedMeans = std::map<std::string, double>;

// What to do about a key that some ranks lack. Every rank must choose the same.
enum class OnMissing {
  kPresent,  // The mean over the ranks that have it.
  kZero,     // The others count as zero, which lowers the mean.
  kError,    // Every rank gets an error that names the key.
};

struct KeyedOptions {
  OnMissing on_missing = OnMissing::kPresent;
  double zero_weight = 1;  // Under kZero, the weight of each zero that this rank adds.
};

namespace internal {

// A rank's values as one array that can be summed over ranks: two counts of ranks, then three
// numbers for each key that every rank knows of.
class PackedValues {
 public:
  PackedValues(const std::vector<std::string>& known, const KeyedValues& values,
               const KeyedOptions& options)
      : known_(known), numbers_(kHeader + kPerKey * known.size()) {
    const auto valid = [](double weight) { return std::isfinite(weight) && weight >= 0; };
    numbers_[kBadWeights] = !valid(options.zero_weight);
    for (const auto& [key, entry] : values) {
      if (!std::binary_search(known.begin(), known.end(), key)) numbers_[kNewKeys] = 1;
      if (!valid(entry.weight)) numbers_[kBadWeights] = 1;
    }
    for (size_t i = 0; i < known.size(); ++i) {
      double* slot = &numbers_[kHeader + kPerKey * i];
      const auto found = values.find(known[i]);
      if (found == values.end()) {
        slot[kWeight] = options.on_missing == OnMissing::kZero ? options.zero_weight : 0;
        continue;
      }
      // The mean of no samples is often NaN, and must not spoil the sum.
      const Weighted& entry = found->second;
      slot[kSum] = entry.weight > 0 ? entry.value * entry.weight : 0;
      slot[kWeight] = entry.weight;
      slot[kRanks] = 1;
    }
  }

  std::vector<double>& numbers() { return numbers_; }

  // These read the array once it has been summed.

  bool has_new_keys() const { return numbers_[kNewKeys] > 0; }
  bool has_bad_weights() const { return numbers_[kBadWeights] > 0; }
  int RanksWith(size_t key) const { return static_cast<int>(Slot(key)[kRanks]); }

  // Leaves out keys that no rank has, and those whose weights add up to zero.
  KeyedMeans Means() const {
    KeyedMeans means;
    for (size_t i = 0; i < known_.size(); ++i) {
      const double* slot = Slot(i);
      if (slot[kRanks] > 0 && slot[kWeight] > 0) means[known_[i]] = slot[kSum] / slot[kWeight];
    }
    return means;
  }

 private:
  enum { kNewKeys, kBadWeights, kHeader };
  enum { kSum, kWeight, kRanks, kPerKey };

  const double* Slot(size_t key) const { return &numbers_[kHeader + kPerKey * key]; }

  const std::vector<std::string>& known_;
  std::vector<double> numbers_;
};

}  // namespace internal
}  // namespace rankwatch

#endif  // RANKWATCH_KEYED_VALUES_H_
