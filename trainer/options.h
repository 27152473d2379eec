#ifndef TRAINER_OPTIONS_H_
#define TRAINER_OPTIONS_H_

#include <cstdint>
#include <string>
#include <variant>

namespace rankwatch::trainer {

struct Options {
  int ranks = 0;  // Zero for as many as the launcher started, or one.
  std::string device = "auto";
  int64_t steps = 6000;
  int batch = 4;
  uint64_t seed = 1;
  double empty_fraction = 0.2;
  std::string reduce = "present";
  std::string data;
  std::string summary;
  std::string save;
  int64_t save_every = 0;
  int64_t log_every = 0;  // Zero for about twenty lines.
};

// Returns the options, or an exit status after printing the help or an error.
std::variant<Options, int> ParseOptions(int argc, char** argv);

// Prints one line to standard error.
void Complain(std::string_view message);

}  // namespace rankwatch::trainer

#endif  // TRAINER_OPTIONS_H_
