/* Preloaded into the agent, it makes every process seem stuck in the kernel: signals do nothing. */

#include <signal.h>

int kill(pid_t pid, int signal) { return pid > 0 && signal > 0 ? 0 : -1; }
