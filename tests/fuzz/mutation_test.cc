// Runs the target that it is linked with on seeded mutations of the files that SEEDS names.

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <string>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "tests/fuzz/target.h"

namespace rankwatch::fuzz {
namespace {

void Mutate(std::string& bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size(), length = 1 + random() % 64;
  switch (random() % 8) {
    case 0:
      bytes.erase(at + 1, length);
      break;
    case 1:
      bytes.insert(at, bytes.substr(random() % bytes.size(), length));
      break;
    case 2:
    case 3:
      bytes[at] = static_cast<char>(random());
      break;
    default:
      bytes[at] = static_cast<char>(bytes[at] + (random() % 2 == 0 ? 1 : -1));
  }
}

TEST(Mutations, AreRefusedOrGiveSoundOutput) {
  const size_t rounds = std::getenv("FEWER_JOBS") != nullptr ? 30 : 400;
  for (const std::string_view path : absl::StrSplit(std::getenv("SEEDS"), ' ')) {
    std::ifstream file{std::string(path), std::ios::binary};
    const std::string seed(std::istreambuf_iterator<char>(file), {});
    ASSERT_FALSE(seed.empty()) << path;
    std::mt19937 random(1);
    accepted = 0;
    for (size_t round = 0; round < rounds; ++round) {
      std::string bytes = seed;
      for (size_t i = 0; i < round % 6; ++i) Mutate(bytes, random);
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    }
    EXPECT_GT(accepted, rounds / 3) << path;
  }
}

}  // namespace
}  // namespace rankwatch::fuzz
