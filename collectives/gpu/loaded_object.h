#ifndef COLLECTIVES_GPU_LOADED_OBJECT_H_
#define COLLECTIVES_GPU_LOADED_OBJECT_H_

#include <link.h>

#include <cstdint>
#include <cstdio>
#include <span>

namespace rankwatch::gpu {

// The program or one of its shared libraries. It is a copy, since dlopen must not be called from
// inside the loader's iteration, which holds a lock.
struct LoadedObject {
  // Becomes the nth, of which the program is the first. Returns false past the last.
  bool Find(int n) {
    skip = n;
    const auto visit = [](dl_phdr_info* info, size_t, void* data) {
      auto& self = *static_cast<LoadedObject*>(data);
      if (self.skip-- > 0) return 0;
      std::snprintf(self.path, sizeof self.path, "%s", info->dlpi_name);
      self.base = info->dlpi_addr;
      self.segments = {info->dlpi_phdr, info->dlpi_phnum};
      self.loads = info->dlpi_adds;
      return 1;
    };
    return dl_iterate_phdr(visit, this) != 0;
  }

  char path[4096];
  uintptr_t base;
  std::span<const Elf64_Phdr> segments;
  uint64_t loads;  // How many objects the process has ever loaded.
  int skip;
};

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_LOADED_OBJECT_H_
