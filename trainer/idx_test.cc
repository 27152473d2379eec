#include "trainer/idx.h"

#include <zlib.h>

#include <fstream>
#include <iterator>
#include <random>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch::trainer {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string kTwoImages = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02"s + "abcd";

std::string Path() { return testing::TempDir() + "/images"; }

absl::StatusOr<IdxArray> Read(const std::string& bytes) {
  std::ofstream(Path(), std::ios::binary) << bytes;
  return ReadIdx(Path(), 3);
}

std::string Gzipped(const std::string& bytes) {
  gzFile file = gzopen(Path().c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  std::ifstream written(Path(), std::ios::binary);
  return {std::istreambuf_iterator<char>(written), {}};
}

TEST(Idx, ReadsPlainAndGzippedAlike) {
  for (const std::string& bytes : {kTwoImages, Gzipped(kTwoImages)}) {
    const IdxArray array = Read(bytes).value();
    EXPECT_THAT(array.shape, ElementsAre(2, 1, 2));
    EXPECT_THAT(array.bytes, ElementsAre('a', 'b', 'c', 'd'));
  }
}

TEST(Idx, NamesEachKindOfDamage) {
  EXPECT_THAT(Read("label,pixel0,pixel1\n").status().message(), HasSubstr("not an IDX file"));
  EXPECT_THAT(Read(kTwoImages.substr(0, 19)).status().message(), HasSubstr("3 of 4 bytes"));
  EXPECT_THAT(Read(kTwoImages + "e").status().message(), HasSubstr("more data"));
  EXPECT_THAT(Read("\0\0\x08\x03"s + std::string(12, '\xff')).status().message(),
              HasSubstr("1 GiB"));

  std::string gzipped = Gzipped(kTwoImages);
  gzipped[gzipped.size() - 6] ^= 1;
  EXPECT_THAT(Read(gzipped).status().message(), HasSubstr("incorrect data check"));
}

TEST(Idx, DamagedFileIsRefusedOrWhole) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = round % 2 == 0 ? kTwoImages : Gzipped(kTwoImages);
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (round % 3 == 0) bytes.resize(random() % bytes.size());
    const absl::StatusOr<IdxArray> array = Read(bytes);
    refused += !array.ok();
    if (array.ok()) {
      EXPECT_EQ(array->bytes.size(), array->shape[0] * array->shape[1] * array->shape[2]);
    } else {
      EXPECT_THAT(array.status().message(), HasSubstr(Path()));
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace rankwatch::trainer
