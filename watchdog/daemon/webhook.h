#ifndef WATCHDOG_DAEMON_WEBHOOK_H_
#define WATCHDOG_DAEMON_WEBHOOK_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "proto/report.pb.h"
#include "watchdog/daemon/worker.h"

namespace rankwatch {

// Posts each finding as JSON. The URL is a secret, and is in no message.
class Webhook {
 public:
  struct Options {
    std::string url;
    std::string authorities;  // A file of certificates.
  };

  static absl::Status CheckUrl(const std::string& url);

  // `failed` is called with the reason for each finding that is given up on.
  Webhook(Options options, std::function<void(const std::string&)> failed);

  void Post(const proto::Report& report, const proto::Finding& finding);

 private:
  static constexpr size_t kMaxWaiting = 256;

  void Deliver(const std::string& body);

  const Options options_;
  const std::function<void(const std::string&)> failed_;
  bool gave_up_ = false;  // The daemon is ending, and the server does not answer.
  Worker worker_{kMaxWaiting};
};

}  // namespace rankwatch

#endif  // WATCHDOG_DAEMON_WEBHOOK_H_
