// Texts that calls refer to by id. Each function returns the id, having written the text to the
// journal unless it is there already.

#ifndef COLLECTIVES_RECORDER_DEFINITIONS_H_
#define COLLECTIVES_RECORDER_DEFINITIONS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

// `text` is as in journal::Definition.
uint64_t DefineText(Session& session, journal::DefinitionKind kind, std::string_view text);

// A single key is a list of one.
uint64_t DefineKeys(Session& session, std::span<const char* const> keys);

uint64_t DefineSourceSite(Session& session, const char* file, int line, const char* function);

// The instruction that called a function, given that function's return address.
uint64_t DefineNativeSite(Session& session, const void* return_address);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_DEFINITIONS_H_
