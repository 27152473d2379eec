#include "watchdog/wire/notes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(Notes, EmptyInputOfAnOlderAgentGetsItsNameAndShape) {
  proto::Note note;
  note.set_kind(proto::Note::EMPTY_INPUT);
  note.set_text("targets[0].boxes has shape [0, 4]");
  EXPECT_THAT(UpToDate(note).names(), testing::ElementsAre("targets[0].boxes"));
  EXPECT_THAT(UpToDate(note).shape(), testing::ElementsAre(0, 4));
  note.set_text("masks");
  EXPECT_THAT(UpToDate(note).names(), testing::ElementsAre("masks"));
  EXPECT_THAT(UpToDate(note).shape(), testing::IsEmpty());
}

}  // namespace
}  // namespace rankwatch
