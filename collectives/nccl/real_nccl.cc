#include "collectives/nccl/real_nccl.h"

#include <dlfcn.h>

#include <cstdio>

#include "collectives/gpu/loaded_object.h"

namespace rankwatch::nccl {
namespace {

constexpr char kSoname[] = "libnccl.so.2";

bool IsOurs(void* function) {
  Dl_info theirs = {}, ours = {};
  return dladdr(function, &theirs) != 0 && dladdr(kSoname, &ours) != 0 &&
         theirs.dli_fbase == ours.dli_fbase;
}

// A library that has the function stays open, since the function's address is kept.
void* FindIn(const char* library, int flags, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | flags);
  if (handle == nullptr) return nullptr;
  void* function = dlsym(handle, name);
  if (function != nullptr && !IsOurs(function)) return function;
  dlclose(handle);
  return nullptr;
}

// Finds an NCCL that was built into some privately loaded library.
void* FindInAnyObject(const char* name) {
  gpu::LoadedObject object;
  for (int n = 1; object.Find(n); ++n) {
    if (void* function = FindIn(object.path, RTLD_NOLOAD, name)) return function;
  }
  return nullptr;
}

}  // namespace

void* FindReal(const char* name) {
  void* function = dlsym(RTLD_NEXT, name);
  // Python loads extensions, and so their NCCL, outside the global scope.
  if (function == nullptr) function = FindIn(kSoname, RTLD_NOLOAD, name);
  if (function == nullptr) function = FindInAnyObject(name);
  // A linker drops NCCL from a program when the wrapper has every function that it uses.
  if (function == nullptr) function = FindIn(kSoname, 0, name);
  if (function == nullptr) {
    std::fprintf(stderr, "rankwatch: %s was called, but %s is missing or too old to have it\n",
                 name, kSoname);
  }
  return function;
}

}  // namespace rankwatch::nccl
