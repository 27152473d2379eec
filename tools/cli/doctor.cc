#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "watchdog/base/files.h"
#include "watchdog/base/host.h"
#include "watchdog/doctor/file_checks.h"
#include "watchdog/doctor/gpu_checks.h"
#include "watchdog/report/layout/checks_text.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/installation.h"
#include "watchdog/transport/status_call.h"

namespace rankwatch::cli {
namespace {

constexpr int kDiagnosisFormat = 1;

struct DoctorFlags {
  std::string python = "python3", root = "/", coordinator;
  absl::Duration deadline;
  SecretFlags secrets;
  bool json = false;
};

void CheckCoordinator(const std::string& address, const Credentials& credentials,
                      const doctor::Checklist& list) {
  if (address.empty()) {
    return list.NotChecked("none is named, so each `rankwatch run` starts its own");
  }
  const absl::Status status = CallStatus(address, credentials, {}).status();
  if (status.ok()) return list.Ok(address + " answers");
  list.Error(
      absl::StrCat(address, absl::IsUnavailable(status) ? " does not answer: " : " refuses: ",
                   status.message()),
      absl::IsUnavailable(status)
          ? "start `rankwatch coordinator` there, open its port, and give --tls-ca if it has TLS"
          : "give its token with --token-file");
}

int Doctor(const DoctorFlags& flags) {
  const doctor::Tools tools = {flags.python, Prefix() / "lib/rankwatch/rankwatch-probe",
                               flags.deadline};
  const absl::StatusOr<Credentials> credentials = flags.secrets.ReadCredentials();
  if (!credentials.ok()) return Refuse(credentials.status().message());
  const doctor::Machine machine = doctor::Machine::Of(getpid(), flags.root);
  if (!machine.Has("/sys") || !machine.Has("/proc")) {
    return Refuse("--root must be a folder that holds sys and proc, and " + flags.root + " is not");
  }

  const doctor::Survey survey = doctor::Survey::Take(tools);
  doctor::Checks checks;
  CheckVersions(machine, survey, tools, checks);
  CheckGpus(machine, survey, checks);
  CheckPairs(survey, tools, checks);
  absl::c_move(CheckForHangs(machine), std::back_inserter(checks));
  CheckTracing(machine, checks);
  CheckCoordinator(flags.coordinator, *credentials, {checks, "coordinator"});

  proto::Diagnosis diagnosis;
  diagnosis.set_format(kDiagnosisFormat);
  diagnosis.set_host(HostName());
  diagnosis.mutable_checks()->Assign(checks.begin(), checks.end());
  const std::string text =
      flags.json ? ToJson(diagnosis) : RenderDiagnosis(diagnosis, ColourFor(STDOUT_FILENO));
  std::fputs(text.c_str(), stdout);
  return std::ranges::count(checks, proto::Check::ERROR, &proto::Check::outcome) > 0 ? 1 : 0;
}

}  // namespace

void AddDoctor(CLI::App& app, int& status) {
  const auto flags = std::make_shared<DoctorFlags>();
  CLI::App& command = *app.add_subcommand(
      "doctor", "Check this machine for what hangs a job before its first step");
  command.footer("Example: srun --nodes=2 --gpus-per-node=8 rankwatch doctor");
  command.add_flag("--json", flags->json, "Print the Diagnosis message as JSON");
  AddFlag(command, "--python", flags->python, "PROGRAM", "The Python that has the job's PyTorch");
  AddFlag(command, "--deadline", "DURATION", "30s",
          "How long the driver, or a pair of GPUs, gets before it is taken to hang",
          TimeAboveZero(flags->deadline));
  command.add_option("--root", flags->root, "Read sys, proc, dev and etc under this folder")
      ->type_name("DIR");
  AddAddressFlag(command, "--coordinator", flags->coordinator, "A daemon that should answer");
  flags->secrets.AddTo(command, SecretFlags::End::kClient);
  command.callback([flags, &status] { status = Doctor(*flags); });
}

}  // namespace rankwatch::cli
