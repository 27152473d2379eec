#include "watchdog/inspect/memory.h"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace rankwatch::inspect {
namespace {

// A value is cut at this length, which no rank or address comes near.
constexpr size_t kMaxVariables = 4096, kMaxVariableBytes = 512;

// Zero if it cannot be read.
uint64_t WordAt(const Descriptor& memory, uint64_t address) {
  uint64_t word = 0;
  return pread(memory.get(), &word, sizeof word, static_cast<off_t>(address)) > 0 ? word : 0;
}

// The C library defines `environ`. A program that uses it may have a copy, and then only that is
// set.
std::vector<uint64_t> AddressesOfEnviron(pid_t pid) {
  static constexpr Dwfl_Callbacks kFiles = {
      .find_elf = dwfl_linux_proc_find_elf,
      .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                           GElf_Word, char**) { return -1; }};
  const auto search = [](Dwfl_Module* module, void**, const char* path, Dwarf_Addr, void* found) {
    static const RE2 kDefiners(R"(/(libc[.-]|python)[^/]*$)");
    const int symbols = RE2::PartialMatch(path, kDefiners) ? dwfl_module_getsymtab(module) : 0;
    for (int i = 0; i < symbols; ++i) {
      GElf_Sym symbol;
      GElf_Addr address = 0;
      const char* name =
          dwfl_module_getsym_info(module, i, &symbol, &address, nullptr, nullptr, nullptr);
      if (name != nullptr && symbol.st_shndx != SHN_UNDEF &&
          std::string_view(name).starts_with("__environ")) {
        static_cast<std::vector<uint64_t>*>(found)->push_back(address);
      }
    }
    return int{DWARF_CB_OK};
  };
  std::vector<uint64_t> addresses;
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> dwfl(dwfl_begin(&kFiles), dwfl_end);
  dwfl_linux_proc_report(dwfl.get(), pid);
  dwfl_report_end(dwfl.get(), nullptr, nullptr);
  dwfl_getmodules(dwfl.get(), search, &addresses, 0);
  return addresses;
}

}  // namespace

Descriptor MemoryOf(pid_t pid) {
  return Descriptor(open(absl::StrCat("/proc/", pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
}

std::vector<std::string> PresentEnvironment(pid_t pid) {
  const Descriptor memory = MemoryOf(pid);
  if (!memory.valid()) return {};
  uint64_t list = 0;
  for (const uint64_t address : AddressesOfEnviron(pid)) {
    if (list == 0) list = WordAt(memory, address);
  }
  std::vector<std::string> variables;
  for (; list != 0 && variables.size() < kMaxVariables; list += sizeof list) {
    const auto address = static_cast<off_t>(WordAt(memory, list));
    char text[kMaxVariableBytes + 1] = {};
    if (address == 0 || pread(memory.get(), text, kMaxVariableBytes, address) <= 0) break;
    variables.emplace_back(text);
  }
  return variables;
}

}  // namespace rankwatch::inspect
