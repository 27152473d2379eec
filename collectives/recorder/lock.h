#ifndef COLLECTIVES_RECORDER_LOCK_H_
#define COLLECTIVES_RECORDER_LOCK_H_

#include <pthread.h>

namespace rankwatch::recorder {

// std::lock_guard would bring in the C++ runtime.
class Lock {
 public:
  explicit Lock(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t& mutex_;
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_LOCK_H_
