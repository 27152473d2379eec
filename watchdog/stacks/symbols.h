#ifndef WATCHDOG_STACKS_SYMBOLS_H_
#define WATCHDOG_STACKS_SYMBOLS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/events.pb.h"

struct Dwfl_Module;

namespace rankwatch {

// "Trainer::Log", from "void ns::(anonymous namespace)::Trainer::Log(int) const".
std::string ShortName(std::string_view symbol);

// Fills in the function at an address and, if the object has debug information, its line.
void Symbolise(Dwfl_Module* module, uint64_t address, proto::Site& site);

// The same, for the site's own object and offset.
void Symbolise(proto::Site& site);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_SYMBOLS_H_
