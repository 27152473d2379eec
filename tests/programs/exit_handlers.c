/* Preloaded, it prints the name of each exported function that is registered to run at exit. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <stdio.h>

typedef int Register(void (*handler)(void*), void* argument, void* library);

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __cxa_atexit(void (*handler)(void*), void* argument, void* library) {
  Dl_info found;
  if (dladdr((void*)handler, &found) != 0 && found.dli_sname != NULL) {
    dprintf(2, "at exit: %s\n", found.dli_sname);
  }
  return ((Register*)dlsym(RTLD_NEXT, "__cxa_atexit"))(handler, argument, library);
}
