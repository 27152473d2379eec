#include "trainer/digits.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "trainer/idx.h"

namespace rankwatch::trainer {
namespace {

namespace fs = std::filesystem;

// Each row is 8x8 counts of ink from 0 to 16, then the label. NOTICE has the credit.
constexpr uint8_t kUciDigits[][65] = {
#include "trainer/uci_digits.inc"
};

constexpr size_t kMinDigits = 5;

DataSet HoldOutLastFifth(Digits all) {
  const size_t kept = all.size() - all.size() / 5, kept_pixels = kept * all.height * all.width;
  Digits held_out = {all.height,
                     all.width,
                     {all.pixels.begin() + kept_pixels, all.pixels.end()},
                     {all.labels.begin() + kept, all.labels.end()}};
  all.pixels.resize(kept_pixels);
  all.labels.resize(kept);
  return {std::move(all), std::move(held_out)};
}

// The folder's first file whose name, in lower case, has one of `splits` and `content`. Some
// archives unpack each file into a folder of the same name.
std::optional<fs::path> FindFile(const fs::path& folder, std::initializer_list<std::string> splits,
                                 std::string_view content) {
  std::set<fs::path> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = absl::AsciiStrToLower(entry.path().filename().string());
    const bool wanted = std::ranges::any_of(splits, [&](const std::string& split) {
      return absl::StrContains(name, absl::StrCat(split, content));
    });
    const fs::path file =
        entry.is_directory(error) ? entry.path() / entry.path().filename() : entry.path();
    if (wanted && !name.starts_with('.') && fs::is_regular_file(file, error)) found.insert(file);
  }
  return found.empty() ? std::nullopt : std::optional(*found.begin());
}

absl::StatusOr<Digits> ReadPair(const fs::path& images_path, const fs::path& folder) {
  absl::StatusOr<IdxArray> images = ReadIdx(images_path, /*dimensions=*/3);
  if (!images.ok()) return images.status();
  const std::string name = absl::AsciiStrToLower(images_path.filename().string());
  const std::string split = name.substr(0, name.find("images"));
  const std::optional<fs::path> labels_path = FindFile(folder, {split}, "labels");
  if (!labels_path) {
    return absl::NotFoundError(absl::StrCat("no labels for ", images_path.string(),
                                            ": expected a name like train-labels-idx1-ubyte"));
  }
  absl::StatusOr<IdxArray> labels = ReadIdx(*labels_path, /*dimensions=*/1);
  if (!labels.ok()) return labels.status();

  if (labels->shape[0] != images->shape[0]) {
    return absl::InvalidArgumentError(absl::StrCat(images_path.string(), " has ", images->shape[0],
                                                   " images, but ", labels_path->string(), " has ",
                                                   labels->shape[0], " labels"));
  }
  const auto bad = std::ranges::find_if(labels->bytes, [](uint8_t label) { return label > 9; });
  if (bad != labels->bytes.end()) {
    return absl::InvalidArgumentError(absl::StrCat(labels_path->string(), ": label number ",
                                                   bad - labels->bytes.begin() + 1, " is ", *bad,
                                                   ", not a digit from 0 to 9"));
  }
  return Digits{static_cast<int>(images->shape[1]), static_cast<int>(images->shape[2]),
                std::move(images->bytes), std::move(labels->bytes)};
}

}  // namespace

DataSet BuiltInDigits() {
  Digits all = {8, 8};
  for (const auto& row : kUciDigits) {
    std::transform(row, row + 64, std::back_inserter(all.pixels),
                   [](int ink) { return ink * 255 / 16; });
    all.labels.push_back(row[64]);
  }
  return HoldOutLastFifth(std::move(all));
}

absl::StatusOr<DataSet> ReadDigits(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  const fs::path folder = is_folder ? path : fs::absolute(path).parent_path();
  std::optional<fs::path> images =
      is_folder ? FindFile(path, {"train-", "train_"}, "images") : path;
  if (!images) images = FindFile(path, {""}, "images");
  if (!images) {
    return absl::NotFoundError(absl::StrCat("no images in ", path.string(),
                                            ": expected a name like train-images-idx3-ubyte"));
  }
  absl::StatusOr<Digits> training = ReadPair(*images, folder);
  if (!training.ok()) return training.status();

  const auto test_images = FindFile(folder, {"t10k-", "t10k_", "test-", "test_"}, "images");
  if (is_folder && test_images && test_images != images) {
    absl::StatusOr<Digits> held_out = ReadPair(*test_images, folder);
    if (!held_out.ok()) return held_out.status();
    return DataSet{*std::move(training), *std::move(held_out)};
  }
  if (training->size() < kMinDigits) {
    return absl::InvalidArgumentError(
        absl::StrCat(images->string(), " has too few images to hold a fifth out"));
  }
  return HoldOutLastFifth(*std::move(training));
}

}  // namespace rankwatch::trainer
