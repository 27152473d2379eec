// Redirects the calls that loaded libraries make to another library, by changing their tables of
// imports. To export the same names would not do: a program that looks for CUDA's functions would
// then find them on a machine with no CUDA, and two releases of CUDA in one process would be mixed.

#ifndef COLLECTIVES_GPU_IMPORTS_H_
#define COLLECTIVES_GPU_IMPORTS_H_

#include <atomic>
#include <span>

namespace rankwatch::gpu {

struct Redirection {
  const char* name;
  void* replacement;
  // Set before any call is redirected. Imports that resolve to another function are left alone.
  std::atomic<void*>* original;
};

// Applies to the objects that are loaded now. It is quick if none has been since the last call.
void RedirectImports(std::span<const Redirection> redirections);

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_IMPORTS_H_
