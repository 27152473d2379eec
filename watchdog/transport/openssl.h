#ifndef WATCHDOG_TRANSPORT_OPENSSL_H_
#define WATCHDOG_TRANSPORT_OPENSSL_H_

#include <openssl/crypto.h>

namespace rankwatch {

// Call before any other use of OpenSSL. It would otherwise free its state at exit while gRPC's
// threads free theirs, and the crash would become the status of a job that had ended well.
inline void StartOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

}  // namespace rankwatch

#endif  // WATCHDOG_TRANSPORT_OPENSSL_H_
