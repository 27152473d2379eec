#ifndef WATCHDOG_RUN_COORDINATOR_FINDER_H_
#define WATCHDOG_RUN_COORDINATOR_FINDER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "watchdog/agent/control/command.h"
#include "watchdog/agent/uplink/link.h"
#include "watchdog/coordinator/server.h"
#include "watchdog/run/out_folder.h"
#include "watchdog/transport/channel.h"

namespace rankwatch {

// Gives an agent its coordinator: a daemon, one inside another agent, or one inside this process.
class CoordinatorFinder {
 public:
  struct Options {
    std::string daemon;  // At most one of these two addresses is given.
    std::string listen;
    Credentials credentials;  // For either.
    bool networked = false;   // Whether other machines may need one that is found through --out.
  };

  // `folder` is null if --out could not be used.
  CoordinatorFinder(Options options, OutFolder* folder)
      : options_(std::move(options)), folder_(folder) {}

  absl::StatusOr<std::unique_ptr<Link>> Dial(const Link::Wake& wake);

  // Stays a while for the agents that this one is the host of. Those that remain find another.
  void Linger(Command& command);

 private:
  // Returns the address, which is empty if nothing could be listened on.
  std::string HostForFolder();

  const Options options_;
  OutFolder* const folder_;
  std::unique_ptr<CoordinatorServer> server_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_COORDINATOR_FINDER_H_
