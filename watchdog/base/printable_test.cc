#include "watchdog/base/printable.h"

#include <random>

#include "gtest/gtest.h"
#include "utf8_validity.h"

namespace rankwatch {
namespace {

TEST(Printable, KeepsText) { EXPECT_EQ(Printable("損失/größe \\n"), "損失/größe \\n"); }

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("a\x1b[2J\n\xc2\x9b"), "a\\x1b[2J\\x0a\\xc2\\x9b");
}

TEST(Printable, EscapesInvalidUtf8) { EXPECT_EQ(Printable("caf\xe9"), "caf\\xe9"); }

TEST(Printable, AnyBytesBecomeStableUtf8) {
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    std::string text(random() % 5, 0);
    for (char& c : text) c = static_cast<char>(random());
    const std::string once = Printable(text);
    ASSERT_TRUE(utf8_range::IsStructurallyValid(once));
    ASSERT_EQ(Printable(once), once);
  }
}

}  // namespace
}  // namespace rankwatch
