#include "trainer/options.h"

#include <cmath>
#include <cstdio>

#include "CLI/CLI.hpp"
#include "absl/strings/escaping.h"
#include "version.h"

namespace rankwatch::trainer {

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a small detector of handwritten digits on several ranks.",
               "rankwatch-train");
  app.footer("Example: rankwatch run -- rankwatch-train --ranks=4 --reduce=per-key");
  app.set_version_flag("--version", "rankwatch-train " RANKWATCH_VERSION);
  const auto add = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->capture_default_str();
  };
  const CLI::Range count(int64_t{0}, int64_t{1'000'000'000});
  app.add_option("--ranks", options.ranks,
                 "Processes to start; by default one, or those of torchrun, Slurm or mpirun")
      ->check(CLI::Range(1, 64));
  add("--device", options.device, "auto takes cuda if there is a GPU for each rank")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  add("--steps", options.steps, "Updates to make")->check(count);
  add("--batch", options.batch, "Images per rank and step")->check(CLI::Range(1, 4096));
  add("--seed", options.seed, "Decides the first weights and every image");
  add("--empty-fraction", options.empty_fraction, "The share of images that are only background")
      ->check(CLI::Range(0.0, 1.0));
  add("--reduce", options.reduce,
      "How logged values are averaged: per-key has one all-reduce for each, and breaks on an empty "
      "batch; zero and present have one for all")
      ->check(CLI::IsMember({"per-key", "zero", "present"}));
  add("--data", options.data,
      "MNIST-format IDX images, or a folder of them, for the built-in digits")
      ->type_name("PATH");
  add("--summary", options.summary, "Where to write accuracy and mean IoU, as JSON")
      ->type_name("FILE");
  CLI::Option* save = add("--save", options.save, "Where to write the weights, as 32-bit floats")
                          ->type_name("FILE");
  add("--save-every", options.save_every, "Also write them after every so many steps")
      ->check(count)
      ->needs(save);
  app.add_option("--log-every", options.log_every, "Steps between lines of progress")->check(count);
  try {
    app.parse(argc, argv);
    if (std::isnan(options.empty_fraction))
      throw CLI::ValidationError("--empty-fraction", "not a number");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    Complain(std::string(error.what()) + "; see `rankwatch-train --help`");
    return 2;
  }
  return options;
}

void Complain(std::string_view message) {
  std::string line;
  for (const char c : message) {
    line += static_cast<unsigned char>(c) < ' ' ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  }
  std::fprintf(stderr, "rankwatch-train: error: %s\n", line.c_str());
}

}  // namespace rankwatch::trainer
