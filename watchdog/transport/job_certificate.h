// TLS for a coordinator inside an agent. Its key and certificate are derived from the job's token,
// so whichever agent hosts it presents the same one, and no private key is ever stored.

#ifndef WATCHDOG_TRANSPORT_JOB_CERTIFICATE_H_
#define WATCHDOG_TRANSPORT_JOB_CERTIFICATE_H_

#include <string>

#include "watchdog/transport/channel.h"

namespace rankwatch {

// There is a token to protect, and the user has not set TLS up.
inline bool WantsJobCertificate(const Credentials& given) {
  return !given.token.empty() && given.authority.empty() && given.certificate.empty();
}

// The certificate and key are empty if the library cannot make them, as in FIPS mode.
Credentials ServerOfJob(const std::string& token);

// For a client that accepts only this certificate, at any address.
Credentials Pinned(const std::string& token, const std::string& certificate);

inline Credentials ClientOfJob(const std::string& token) {
  return Pinned(token, ServerOfJob(token).certificate);
}

}  // namespace rankwatch

#endif  // WATCHDOG_TRANSPORT_JOB_CERTIFICATE_H_
