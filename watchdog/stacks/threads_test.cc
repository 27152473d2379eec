#include "watchdog/stacks/threads.h"

#include <sys/syscall.h>

#include <memory>
#include <random>
#include <string>

#include "gtest/gtest.h"
#include "watchdog/stacks/python_stacks.h"

namespace rankwatch {
namespace {

constexpr std::string_view kJson = R"([{"os_thread_id": 8, "thread_name": "a\u001b", "frames": [
    {"name": "wait", "filename": "/lib/threading.py", "line": 3},
    {"name": "kernel", "filename": "/x/rankwatch/_hook/dispatcher.py", "line": 4},
    {"name": "run", "filename": "FILE", "line": 5},
    {"name": "_bootstrap", "filename": "/lib/threading.py", "line": 6}]}])";

proto::ThreadStack ThreadThatRuns(const std::string& file) {
  std::string json(kJson);
  return ParsePythonStacks(json.replace(json.find("FILE"), 4, file))->front();
}

TEST(PythonStacks, KeepTextAsTextAndLeaveTheHookOut) {
  const proto::ThreadStack thread = ThreadThatRuns("train.py");
  EXPECT_EQ(thread.name(), "a\\x1b");
  ASSERT_EQ(thread.python_size(), 3);
  EXPECT_EQ(thread.python(1).line(), 5);
}

TEST(PythonStacks, DamageGivesAnErrorOrNoMoreThanWasThere) {
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string json(kJson);
    json[random() % json.size()] = static_cast<char>(random());
    const auto threads = ParsePythonStacks(json);
    refused += !threads.ok();
    if (threads.ok()) {
      EXPECT_LE(threads->front().python_size(), 4);
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Inert, IsAProgressBarsThreadAndNotTheUsers) {
  EXPECT_TRUE(Inert(ThreadThatRuns("/site-packages/tqdm/_monitor.py"), true, nullptr, {}));
  EXPECT_FALSE(Inert(ThreadThatRuns("/home/saver.py"), true, nullptr, {}));
}

TEST(Inert, IsAJoinOnlyWithNoTimeout) {
  proto::ThreadStack joiner, other;
  other.set_tid(77);
  const auto snapshot = std::make_unique<journal::ThreadSnapshot>();
  snapshot->system_call = SYS_futex;
  snapshot->arguments[2] = 77;
  EXPECT_TRUE(Inert(joiner, false, snapshot.get(), {other}));
  snapshot->arguments[3] = 0x1000;
  EXPECT_FALSE(Inert(joiner, false, snapshot.get(), {other}));
}

TEST(Inert, IsANativeThreadOnlyIfAllOfItsStackIsKnown) {
  proto::ThreadStack thread;
  thread.set_tid(8);
  thread.add_native()->set_object("/lib/libc.so.6");
  thread.add_native()->set_object("/lib/libnccl.so.2");
  EXPECT_TRUE(Inert(thread, /*stack_is_complete=*/true, nullptr, {}));
  EXPECT_FALSE(Inert(thread, /*stack_is_complete=*/false, nullptr, {}));
  thread.add_native()->set_object("/home/train");
  EXPECT_FALSE(Inert(thread, /*stack_is_complete=*/true, nullptr, {}));
}

}  // namespace
}  // namespace rankwatch
