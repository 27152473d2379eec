#include "collectives/recorder/definitions.h"

#include <dlfcn.h>
#include <link.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string_view>

#include "collectives/recorder/hash.h"

// musl lacks it, and has no session either.
#pragma weak dladdr1

namespace rankwatch::recorder {
namespace {

using journal::DefinitionKind;

std::string_view WithNul(const char* text) {
  if (text == nullptr) text = "";
  return {text, std::strlen(text) + 1};
}

uint64_t IdOf(uint64_t hash, DefinitionKind kind) {
  return Mix(hash, static_cast<uint64_t>(kind)) | 1;
}

std::atomic<uint64_t>& SlotOf(Session& session, uint64_t id) {
  return session.defined[(id >> 1) % std::size(session.defined)];
}

// Joins the fields only if they are new.
uint64_t Define(Session& session, DefinitionKind kind, std::span<const char* const> fields) {
  uint64_t hash = Hash("");
  size_t bytes = 0;
  for (const char* field : fields) {
    hash = Hash(WithNul(field), hash);
    bytes += WithNul(field).size();
  }
  const uint64_t id = IdOf(hash, kind);
  if (SlotOf(session, id).load(std::memory_order_acquire) == id) return id;
  auto* text = static_cast<char*>(std::malloc(bytes + 1));
  if (text == nullptr) return id;
  char* end = text;
  for (const char* field : fields) end += WithNul(field).copy(end, bytes);
  DefineText(session, kind, {text, bytes});
  std::free(text);
  return id;
}

struct Decimal {
  explicit Decimal(int64_t number) { std::to_chars(text, text + sizeof text - 1, number); }
  char text[24] = {};
};

[[gnu::cold, gnu::noinline]] uint64_t DefineAddress(Session& session, const void* address) {
  Dl_info symbol = {};
  link_map* object = nullptr;
  if (dladdr1(address, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return 0;
  char* path = realpath(object->l_name[0] != '\0' ? object->l_name : "/proc/self/exe", nullptr);
  // The return address is past the call, and may be on the next line.
  const Decimal offset(reinterpret_cast<uintptr_t>(address) - object->l_addr - 1);
  const char* const fields[] = {path != nullptr ? path : object->l_name, offset.text};
  const uint64_t id = Define(session, DefinitionKind::kNativeSite, fields);
  std::free(path);
  return id;
}

}  // namespace

uint64_t DefineText(Session& session, DefinitionKind kind, std::string_view text) {
  const uint64_t id = IdOf(Hash(text), kind);
  // A text that is too long to record can still be compared by its id.
  if (text.size() + sizeof(journal::Definition) <= journal::kMaxPayloadBytes &&
      session.journal.Append(journal::Type::kDefinition, journal::Definition{id, kind}, text)) {
    SlotOf(session, id).store(id, std::memory_order_release);
  }
  return id;
}

uint64_t DefineKeys(Session& session, std::span<const char* const> keys) {
  return Define(session, DefinitionKind::kKeys, keys);
}

uint64_t DefineSourceSite(Session& session, const char* file, int line, const char* function) {
  const Decimal number(line);
  const char* const fields[] = {file, number.text, function};
  return Define(session, DefinitionKind::kSourceSite, fields);
}

uint64_t DefineNativeSite(Session& session, const void* return_address) {
  constexpr size_t kProbes = 16;
  const auto address = reinterpret_cast<uintptr_t>(return_address);
  const uint32_t start = SlotFor(return_address, std::size(session.native_sites));
  for (size_t probe = 0; probe < kProbes; ++probe) {
    NativeSiteSlot& slot = session.native_sites[(start + probe) % std::size(session.native_sites)];
    uintptr_t held = slot.address.load();
    if (held == 0 && slot.address.compare_exchange_strong(held, address)) {
      return slot.id = DefineAddress(session, return_address);
    }
    // Zero while another thread is looking the address up, which costs this call its site.
    if (held == address) return slot.id;
  }
  return 0;
}

}  // namespace rankwatch::recorder
