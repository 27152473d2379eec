#include "watchdog/stacks/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

#include "absl/strings/str_replace.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};
template <typename T>
using Malloced = std::unique_ptr<T, Free>;

std::string Demangled(std::string_view symbol) {
  const std::string plain(symbol.substr(0, symbol.find('@')));
  const Malloced<char> name(plain.starts_with("_Z")
                                ? abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr)
                                : nullptr);
  return name != nullptr ? ShortName(name.get()) : plain;
}

// The symbol table has only the function that this one was inlined into.
const char* InlinedName(Dwarf_Die* unit, uint64_t address) {
  Dwarf_Die* scopes = nullptr;
  const int count = unit != nullptr ? dwarf_getscopes(unit, address, &scopes) : 0;
  const Malloced<Dwarf_Die> owner(scopes);
  for (int i = 0; i < count && dwarf_tag(scopes + i) != DW_TAG_subprogram; ++i) {
    if (dwarf_tag(scopes + i) == DW_TAG_inlined_subroutine) return dwarf_diename(scopes + i);
  }
  return nullptr;
}

}  // namespace

std::string ShortName(std::string_view symbol) {
  std::string name;
  int depth = 0;
  for (const char c :
       absl::StrReplaceAll(symbol, {{"(anonymous namespace)::", ""}, {"{anonymous}::", ""}})) {
    if (c == '(' && depth == 0) break;
    depth += (c == '<') - (c == '>');
    if (depth > 0 || c == '>') continue;
    c == ' ' ? name.clear() : name.push_back(c);
  }
  const size_t last = name.rfind("::");
  const size_t before =
      last == std::string::npos || last == 0 ? std::string::npos : name.rfind("::", last - 1);
  return before == std::string::npos ? name : name.substr(before + 2);
}

void Symbolise(Dwfl_Module* module, uint64_t address, proto::Site& site) {
  Dwarf_Addr bias = 0;
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  const char* name = InlinedName(unit, address - bias);
  if (name == nullptr) name = dwfl_module_addrname(module, address);
  if (name != nullptr) site.set_function(Printable(Demangled(name)));

  int number = 0;
  Dwfl_Line* line = dwfl_module_getsrc(module, address);
  const char* file = dwfl_lineinfo(line, nullptr, &number, nullptr, nullptr, nullptr);
  if (file == nullptr) return;
  const char* folder = dwfl_line_comp_dir(line);
  site.set_file(
      Printable((std::filesystem::path(folder != nullptr ? folder : "") / file).string()));
  site.set_line(number);
}

void Symbolise(proto::Site& site) {
  static constexpr Dwfl_Callbacks kFiles = {.find_debuginfo = dwfl_standard_find_debuginfo};
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> dwfl(dwfl_begin(&kFiles), dwfl_end);
  const char* path = site.object().c_str();
  Dwfl_Module* module = dwfl_report_elf(dwfl.get(), path, path, -1, 0, /*add_p_vaddr=*/true);
  dwfl_report_end(dwfl.get(), nullptr, nullptr);
  if (module != nullptr) Symbolise(module, site.offset(), site);
}

}  // namespace rankwatch
