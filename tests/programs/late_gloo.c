/* Preloaded, it makes Gloo's worker threads late, as they are on a busy machine.

   A worker keeps a collective that began after the file "armed" was made, until the file "freed"
   exists. If it then sets out to take the GIL, it makes the file "late", and stands still for half
   a second or until Python has begun to end. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int Lock(pthread_mutex_t* mutex);
typedef int SetSpecific(pthread_key_t key, const void* value);

static __thread int locks_taken, is_worker, is_held;

static int exists(const char* name) { return access(name, F_OK) == 0; }

static int is_in_run_loop(void* address) {
  Dl_info found;
  return dladdr(address, &found) != 0 && found.dli_sname != NULL &&
         strstr(found.dli_sname, "Gloo7runLoop") != NULL;
}

static int is_in_python(void* address) {
  Dl_info found, python;
  return dladdr(address, &found) != 0 &&
         dladdr(dlsym(RTLD_DEFAULT, "Py_IsInitialized"), &python) != 0 &&
         found.dli_fbase == python.dli_fbase;
}

/* The parent of a vfork is like a thread that waits for a core: it does not sleep, and it gets no
 * time. */
static void stand_still(void) {
  int (*const python_runs)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  /* NOLINTBEGIN(bugprone-unsafe-functions,clang-analyzer-*) */
  const pid_t child = vfork();
  if (child == 0) {
    close(creat("late", 0600));
    for (int i = 0; i < 50 && python_runs(); ++i) usleep(10000);
    _exit(0);
  }
  /* NOLINTEND(bugprone-unsafe-functions,clang-analyzer-*) */
  waitpid(child, NULL, 0);
}

/* A worker's loop takes its queue's lock at its start and after each collective. */
int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static Lock* lock;
  if (lock == NULL) lock = (Lock*)dlsym(RTLD_NEXT, "pthread_mutex_lock");
  /* Looking up an address is slow, so other threads do it only for their first locks. */
  if ((is_worker || ++locks_taken <= 3) && is_in_run_loop(__builtin_return_address(0))) {
    is_worker = 1;
    while (is_held && !exists("freed")) usleep(1000);
  }
  return lock(mutex);
}

/* std::condition_variable::notify_one, which the loop calls before each collective. */
void notify_one(void* condition) __asm__("_ZNSt18condition_variable10notify_oneEv");
void notify_one(void* condition) {
  if (is_worker && is_in_run_loop(__builtin_return_address(0))) is_held = exists("armed");
  pthread_cond_signal(condition);
}

/* Python notes a new thread's state here, just before that thread takes the GIL. */
int pthread_setspecific(pthread_key_t key, const void* value) {
  if (is_held && value != NULL && exists("freed") && !exists("late") &&
      is_in_python(__builtin_return_address(0))) {
    stand_still();
  }
  return ((SetSpecific*)dlsym(RTLD_NEXT, "pthread_setspecific"))(key, value);
}
