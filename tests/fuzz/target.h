#ifndef TESTS_FUZZ_TARGET_H_
#define TESTS_FUZZ_TARGET_H_

#include <cstddef>
#include <cstdint>

// Each target defines this for libFuzzer and for the mutation test. It aborts on a finding.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace rankwatch::fuzz {

// Inputs that were taken for what they claim to be, and so reached the code behind the reader.
inline size_t accepted = 0;

}  // namespace rankwatch::fuzz

#endif  // TESTS_FUZZ_TARGET_H_
