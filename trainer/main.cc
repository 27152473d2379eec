#include <optional>
#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "trainer/device.h"
#include "trainer/digits.h"
#include "trainer/launch.h"
#include "trainer/options.h"
#include "trainer/train.h"
#include "trainer/whole_file.h"

namespace rankwatch::trainer {
namespace {

int Refuse(const absl::Status& status) {
  Complain(status.message());
  return 2;
}

int Main(const Options& options, char** argv) {
  absl::StatusOr<std::optional<Place>> launched = PlaceFromLauncher();
  if (!launched.ok()) return Refuse(launched.status());
  std::optional<Place> place = *std::move(launched);
  // A launcher that started one task leaves it free to start its own ranks.
  if (place && place->size == 1) place.reset();
  if (place && options.ranks != 0 && options.ranks != place->size) {
    return Refuse(absl::InvalidArgumentError(absl::StrCat("--ranks is ", options.ranks,
                                                          ", but the launcher started ",
                                                          place->size, "; leave it out")));
  }
  const int ranks = std::max(options.ranks, 1);
  const bool one_machine = !place || place->local_size == place->size;

  absl::Status status =
      ChooseProgram(options, place ? place->local_size : ranks, one_machine, argv);
  if (!place || place->rank == 0) {
    status.Update(CheckWritable(options.summary));
    status.Update(CheckWritable(options.save));
  }
  if (!status.ok()) return Refuse(status);
  const absl::StatusOr<DataSet> data =
      options.data.empty() ? BuiltInDigits() : ReadDigits(options.data);
  if (!data.ok()) return Refuse(data.status());

  const auto rank_main = [&](const Place& own) {
    const absl::Status result = Train(options, *data, own);
    if (!result.ok()) Complain(absl::StrCat("rank ", own.rank, ": ", result.message()));
    return result.ok() ? 0 : 1;
  };
  return place ? rank_main(*place) : StartRanks(ranks, rank_main);
}

}  // namespace
}  // namespace rankwatch::trainer

int main(int argc, char** argv) {
  namespace trainer = rankwatch::trainer;
  if (argc == 2 && std::string_view(argv[1]) == trainer::kCountGpus) return trainer::CountGpus();
  const std::variant<trainer::Options, int> parsed = trainer::ParseOptions(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return trainer::Main(std::get<trainer::Options>(parsed), argv);
}
