#include "watchdog/agent/journals/decoder.h"

#include <random>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using journal::Type;
using namespace std::string_literals;

template <typename Record>
std::string Payload(const Record& record, const std::string& trailer = "") {
  return std::string(reinterpret_cast<const char*>(&record), sizeof record) + trailer;
}

TEST(Decoder, CallGetsItsMembersCommunicatorAndRank) {
  Decoder decoder;
  const std::string call = Payload(journal::Call{.sequence = 9, .count = 5, .member = 7});
  EXPECT_FALSE(decoder.Decode({Type::kCall, call}));

  decoder.Decode({Type::kJoin, Payload(journal::Join{1, /*communicator=*/42, 7, /*rank=*/1, 2})});
  const proto::Call decoded = decoder.Decode({Type::kCall, call}).value().call();
  EXPECT_EQ(decoded.communicator(), 42);
  EXPECT_EQ(decoded.rank(), 1);
  EXPECT_EQ(decoded.signature().count(), 5);

  decoder.Decode({Type::kLeave, Payload(journal::Leave{2, 7})});
  EXPECT_FALSE(decoder.Decode({Type::kCall, call}));
}

TEST(Decoder, KeysBecomePrintable) {
  const std::string payload =
      Payload(journal::Definition{1, journal::DefinitionKind::kKeys}, "loss\0\0\xff\x1b\0"s);
  EXPECT_THAT(Decoder().Decode({Type::kDefinition, payload}).value().key_list().keys(),
              testing::ElementsAre("loss", "", "\\xff\\x1b"));
}

TEST(Decoder, ReplicaIsCutIntoItsPartsOrRefused) {
  Decoder decoder;
  decoder.Decode({Type::kJoin, Payload(journal::Join{1, /*communicator=*/42, 7, /*rank=*/1, 2})});
  const uint64_t words[] = {proto::ReplicaPart::WEIGHTS, 3, 9, 2, 50, 51,
                            proto::ReplicaPart::LOADED,  0, 0, 1, 60};
  std::string payload = Payload(journal::Replica{.member = 7}, Payload(words));
  const proto::Replica replica = decoder.Decode({Type::kReplica, payload}).value().replica();
  ASSERT_EQ(replica.parts_size(), 2);
  EXPECT_THAT(replica.parts(0).values(), testing::ElementsAre(50, 51));
  EXPECT_EQ(replica.parts(1).kind(), proto::ReplicaPart::LOADED);

  payload.resize(payload.size() - 8);
  EXPECT_FALSE(decoder.Decode({Type::kReplica, payload}));
}

TEST(Decoder, AnyBytesGiveNothingOrAnEventThatCanBeSent) {
  std::mt19937 random(1);
  Decoder decoder;
  int decoded = 0;
  for (int round = 0; round < 50000; ++round) {
    std::string payload(random() % 160, 0);
    for (char& byte : payload) byte = random() % 8 == 0 ? static_cast<char>(random()) : 0;
    if (const auto event = decoder.Decode({static_cast<Type>(random() % 11), payload})) {
      ASSERT_TRUE(proto::Event().ParseFromString(event->SerializeAsString()));
      ++decoded;
    }
  }
  EXPECT_GT(decoded, 10000);
}

}  // namespace
}  // namespace rankwatch
