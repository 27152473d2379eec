// The input is a journal's ring. Its end is also taken for a wait in the header.

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "absl/log/check.h"
#include "collectives/journal/reader.h"
#include "tests/fuzz/target.h"
#include "watchdog/agent/journals/decoder.h"

namespace {

namespace journal = rankwatch::journal;

struct Memory {
  journal::Header header;
  char ring[4096];
};

// Protobuf refuses text that is not UTF-8, and the coordinator would drop the agent for it.
template <typename Message>
void CheckSendable(const std::optional<Message>& message) {
  if (!message) return;
  CHECK(Message().ParseFromString(message->SerializeAsString()));
  ++rankwatch::fuzz::accepted;
}

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto memory = std::make_unique<Memory>();
  journal::Header& header = memory->header;
  header.magic = journal::kMagic;
  header.head = size;
  std::ranges::fill(memory->ring, 0);
  std::copy_n(data, std::min(size, sizeof memory->ring), memory->ring);
  journal::Wait& wait = header.waits[0].wait = {};
  if (size >= sizeof wait) std::memcpy(&wait, data + size - sizeof wait, sizeof wait);

  std::optional<journal::Reader> reader = journal::Reader::Open(memory.get(), sizeof(Memory));
  CHECK(reader);
  rankwatch::Decoder decoder;
  size_t bytes = 0;
  while (const std::optional<journal::Entry> entry = reader->Next()) {
    CHECK_LE(bytes += entry->payload.size(), size);
    CheckSendable(decoder.Decode(*entry));
  }
  for (const journal::Wait& each : reader->Waits()) CheckSendable(decoder.Decode(each));
  return 0;
}
