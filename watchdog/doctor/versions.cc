#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/doctor/file_checks.h"
#include "watchdog/doctor/gpu_checks.h"

namespace rankwatch::doctor {
namespace {

constexpr std::pair<int64_t, int64_t> kOldestTorch = {1, 13};

constexpr std::pair<std::string_view, std::string_view> kDriverFixes[] = {
    {"DRIVER_MISMATCH", "reboot: the driver was updated, and the kernel still has the old one"},
    {"SYSTEM_NOT_READY", "start nvidia-fabricmanager, of the same version as the driver"},
    {"STUB_LIBRARY", "take CUDA's stubs folder out of LD_LIBRARY_PATH"},
    {"COMPAT_NOT_SUPPORTED", "take CUDA's compat folder out of LD_LIBRARY_PATH"},
    {"", "look for Xid errors in `dmesg`; the machine may need a reboot"},
};

std::string CudaVersion(int code) { return absl::StrCat(code / 1000, ".", code % 1000 / 10); }

std::string NcclVersion(int code) {
  const int major = code < 10000 ? 1000 : 10000;  // The scale changed in 2.9.
  return absl::StrCat(code / major, ".", code % major / 100, ".", code % 100);
}

void CheckDriver(const Machine& machine, const Answers& probe, const Checklist& list) {
  const std::string version = machine.Text("/sys/module/nvidia/version");
  const std::string name = version.empty() ? "the driver" : "driver " + version;
  if (!probe.status().ok()) {
    for (const auto& [sign, fix] : kDriverFixes) {
      if (!absl::StrContains(probe.status().message(), sign)) continue;
      return list.Error(absl::StrCat(name, " does not start: ", probe.status().message()), fix);
    }
  }
  if (const int cuda = probe.Number("cuda")) {
    return list.Ok(absl::StrCat(name, " runs CUDA up to ", CudaVersion(cuda)));
  }
  if (PciGpus(machine).empty()) return list.NotChecked("there is no NVIDIA GPU or driver");
  list.Error("there are NVIDIA GPUs, and the driver's libcuda.so.1 is not found",
             "install NVIDIA's driver, or give Docker --gpus=all");
}

void CheckTorch(const Answers& torch, const std::string& python, const Checklist& list) {
  const std::string version = torch.Text("version");
  if (absl::IsNotFound(torch.status()) || !torch.Text("absent").empty()) {
    return list.NotChecked(python + (torch.status().ok() ? " has no PyTorch" : " is not found"),
                           "name the job's Python with --python");
  }
  if (version.empty() || !torch.status().ok()) {
    return list.Error(absl::StrCat("PyTorch does not load in ", python, ": ",
                                   torch.status().ok() ? "it ended" : torch.status().message()),
                      "see why with `python -c 'import torch'`; often LD_LIBRARY_PATH has another "
                      "CUDA or NCCL than PyTorch's own");
  }
  char* rest = nullptr;
  const int64_t major = std::strtol(version.c_str(), &rest, 10);
  const int64_t minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
  if (std::pair(major, minor) >= kOldestTorch) return list.Ok("PyTorch " + version);
  list.Warning("PyTorch " + version + " is older than rankwatch can watch",
               "install PyTorch 1.13 or later");
}

void CheckCuda(const Survey& survey, const Checklist& list) {
  const int needed = survey.torch.Number("cuda"), offered = survey.probe.Number("cuda");
  if (survey.torch.Text("version").empty()) return list.NotChecked("there is no PyTorch to ask");
  if (offered == 0) {
    return list.NotChecked(
        absl::StrCat("there is no driver; PyTorch is built ",
                     needed == 0 ? "without CUDA" : "for CUDA " + CudaVersion(needed)));
  }
  const std::string install = absl::StrCat("install a PyTorch for CUDA ", offered / 1000);
  if (needed == 0) return list.Warning("PyTorch is built without CUDA", install);
  const std::string built = "PyTorch is built for CUDA " + CudaVersion(needed);
  // A driver runs every release of its own major version.
  if (needed / 1000 <= offered / 1000) return list.Ok(built);
  list.Error(absl::StrCat(built, ", and the driver runs only ", CudaVersion(offered)),
             install + ", or a newer driver");
}

void CheckNccl(const Survey& survey, const Checklist& list) {
  const int built = survey.torch.Number("nccl");
  const int loaded =
      survey.torch.Text("library").empty() && built != 0 ? 0 : survey.probe.Number("nccl");
  if (loaded == 0 && built != 0) return list.Ok("PyTorch has NCCL " + NcclVersion(built));
  if (loaded == 0) {
    return list.NotChecked("libnccl.so.2 is not found",
                           "add its folder to LD_LIBRARY_PATH, or name a Python with --python");
  }
  const std::string found =
      absl::StrCat("NCCL ", NcclVersion(loaded), ", in ", survey.nccl_library);
  if (loaded / 100 >= built / 100) return list.Ok(found);
  list.Warning(absl::StrCat("PyTorch is built for NCCL ", NcclVersion(built), " and loads ", found),
               "take that library out of LD_LIBRARY_PATH and LD_PRELOAD, or install PyTorch again");
}

}  // namespace

void CheckVersions(const Machine& machine, const Survey& survey, const Tools& tools,
                   Checks& checks) {
  CheckDriver(machine, survey.probe, {checks, "driver"});
  CheckTorch(survey.torch, tools.python, {checks, "pytorch"});
  CheckCuda(survey, {checks, "cuda"});
  CheckNccl(survey, {checks, "nccl"});
}

}  // namespace rankwatch::doctor
