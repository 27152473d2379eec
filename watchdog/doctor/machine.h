#ifndef WATCHDOG_DOCTOR_MACHINE_H_
#define WATCHDOG_DOCTOR_MACHINE_H_

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch::doctor {

// A machine's files, and the variables of a process on it.
class Machine {
 public:
  // `root` holds sys/, proc/, dev/ and etc/. `variables` are as in /proc/PID/environ.
  Machine(std::filesystem::path root, std::string_view variables);

  // With the variables that the process was started with.
  static Machine Of(pid_t pid, std::filesystem::path root = "/");

  // Paths are given as on the machine.
  std::filesystem::path Path(const std::filesystem::path& path) const;
  bool Has(const std::filesystem::path& path) const;
  std::vector<std::string> List(const std::filesystem::path& folder) const;

  // Without the space around it. Empty if it cannot be read.
  std::string Text(const std::filesystem::path& file) const;

  // As NCCL sees it: its files of settings add to the process's.
  std::string Variable(const std::string& name) const;

 private:
  void AddVariables(std::string_view text, char separator);

  std::filesystem::path root_;
  std::map<std::string, std::string> variables_;
};

// Empty if the file cannot be read.
std::string Bytes(const std::filesystem::path& file);

}  // namespace rankwatch::doctor

#endif  // WATCHDOG_DOCTOR_MACHINE_H_
