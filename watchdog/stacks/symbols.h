#ifndef WATCHDOG_STACKS_SYMBOLS_H_
#define WATCHDOG_STACKS_SYMBOLS_H_

#include <string>
#include <string_view>

#include "absl/strings/str_replace.h"

namespace rankwatch {

// "Trainer::Log", from "void ns::(anonymous namespace)::Trainer::Log(int) const".
inline std::string ShortName(std::string_view symbol) {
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

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_SYMBOLS_H_
