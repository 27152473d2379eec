#include "collectives/gpu/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "collectives/gpu/loaded_object.h"
#include "collectives/recorder/lock.h"

namespace rankwatch::gpu {
namespace {

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class ImportTable {
 public:
  ImportTable(const LoadedObject& object, void* handle) : object_(object), handle_(handle) {
    for (const Elf64_Phdr& segment : object.segments) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* entry = At<Elf64_Dyn>(object.base + segment.p_vaddr); entry->d_tag != DT_NULL;
           ++entry) {
        if (entry->d_tag < DT_NUM) dynamic_[entry->d_tag] = entry->d_un.d_val;
      }
    }
  }

  void Redirect(std::span<const Redirection> redirections) const {
    for (const auto& [start, bytes] :
         {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
      for (const Elf64_Rela& relocation :
           std::span(Table<Elf64_Rela>(start), dynamic_[bytes] / sizeof(Elf64_Rela))) {
        const uint32_t type = ELF64_R_TYPE(relocation.r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
        const Elf64_Sym& symbol = Table<Elf64_Sym>(DT_SYMTAB)[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_shndx != SHN_UNDEF) continue;
        for (const Redirection& redirection : redirections) {
          if (std::strcmp(Table<char>(DT_STRTAB) + symbol.st_name, redirection.name) == 0) {
            Redirect(object_.base + relocation.r_offset, redirection);
          }
        }
      }
    }
  }

 private:
  // The loader makes these addresses absolute only where it can write to the dynamic section.
  template <typename T>
  const T* Table(int tag) const {
    return At<T>(dynamic_[tag] < object_.base ? dynamic_[tag] + object_.base : dynamic_[tag]);
  }

  // Returns the segment of that type in which the address lies, or null.
  const Elf64_Phdr* SegmentOf(uintptr_t address, uint32_t type) const {
    for (const Elf64_Phdr& segment : object_.segments) {
      if (segment.p_type == type && address - object_.base - segment.p_vaddr < segment.p_memsz) {
        return &segment;
      }
    }
    return nullptr;
  }

  bool Inside(const void* address) const {
    return SegmentOf(reinterpret_cast<uintptr_t>(address), PT_LOAD) != nullptr;
  }

  // Returns null if that is in doubt. Until its first call, a slot points into its own object.
  void* TargetOf(void* value, const char* name) const {
    if (!Inside(value)) return value;
    void* global = dlsym(RTLD_DEFAULT, name);
    void* own = dlsym(handle_, name);
    void* target = global != nullptr ? global : own;
    return (own == nullptr || own == target) && !Inside(target) ? target : nullptr;
  }

  void Redirect(uintptr_t address, const Redirection& redirection) const {
    const std::atomic_ref slot(*At<void*>(address));
    void* target = TargetOf(slot, redirection.name);
    if (target == nullptr || target == redirection.replacement) return;
    if (*redirection.original == nullptr) *redirection.original = target;
    if (*redirection.original != target) return;

    // The loader has made the whole pages of this segment read-only.
    const uintptr_t page_bytes = getpagesize(), page = address & ~(page_bytes - 1);
    const Elf64_Phdr* sealed = SegmentOf(address, PT_GNU_RELRO);
    const bool read_only =
        sealed != nullptr && page + page_bytes <= object_.base + sealed->p_vaddr + sealed->p_memsz;
    if (read_only && mprotect(At<void>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    slot = redirection.replacement;
    if (read_only) mprotect(At<void>(page), page_bytes, PROT_READ);
  }

  const LoadedObject& object_;
  void* handle_;
  uintptr_t dynamic_[DT_NUM] = {};
};

}  // namespace

void RedirectImports(std::span<const Redirection> redirections) {
  static constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static constinit uint64_t loads_seen = 0;
  const recorder::Lock lock(mutex);
  LoadedObject object;
  if (!object.Find(0) || std::exchange(loads_seen, object.loads) == object.loads) return;
  for (int n = 0; object.Find(n); ++n) {
    // The handle keeps the object loaded. The kernel's own object has no path, and no imports.
    if (n > 0 && std::strchr(object.path, '/') == nullptr) continue;
    void* handle = dlopen(n == 0 ? nullptr : object.path, RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    link_map* loaded = nullptr;
    if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0 &&
        loaded->l_addr == object.base) {
      ImportTable(object, handle).Redirect(redirections);
    }
    dlclose(handle);
  }
  // The program's next call of dlerror must not find a failure of ours.
  dlerror();
}

}  // namespace rankwatch::gpu
