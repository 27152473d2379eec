// What on the PCI bus can keep two GPUs from reaching each other's memory.

#include <cstdint>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch::doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoPairOnBus = "there are not two GPUs on the PCI bus";

// From the PCI Express specification. Others than root may read only the first 64 bytes.
constexpr size_t kExtendedStart = 0x100, kExtendedEnd = 0x1000, kUnprivilegedBytes = 64;
constexpr uint32_t kAcsId = 0x000d;
constexpr uint32_t kRedirectRequests = 1 << 2, kRedirectCompletions = 1 << 3, kEgress = 1 << 5;

fs::path Device(const std::string& address) { return fs::path("/sys/bus/pci/devices") / address; }

uint32_t Word(std::string_view config, size_t offset) {
  uint32_t word = 0;
  if (offset < config.size()) config.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
  return word;
}

bool Redirects(std::string_view config) {
  size_t offset = kExtendedStart;
  // A broken device's list can be a loop.
  for (size_t left = kExtendedEnd / 4; left > 0 && offset >= kExtendedStart; --left) {
    const uint32_t header = Word(config, offset);
    if ((header & 0xffff) == kAcsId) {
      const uint32_t control = Word(config, offset + 4) >> 16;
      return (control & (kRedirectRequests | kRedirectCompletions | kEgress)) != 0;
    }
    offset = header >> 20 & ~3U;
  }
  return false;
}

// The ports of the switches above the GPUs. Traffic that reaches a root port is at the CPU anyway.
std::set<fs::path> SwitchPorts(const Machine& machine, const std::vector<std::string>& gpus) {
  std::set<fs::path> ports;
  for (const std::string& gpu : gpus) {
    std::error_code error;
    fs::path port = fs::canonical(machine.Path(Device(gpu)), error).parent_path();
    for (; port.has_relative_path() && fs::exists(port.parent_path() / "config", error);
         port = port.parent_path()) {
      ports.insert(port);
    }
  }
  return ports;
}

}  // namespace

std::vector<std::string> PciGpus(const Machine& machine) {
  std::vector<std::string> addresses = machine.List(Device(""));
  std::erase_if(addresses, [&](const std::string& address) {
    return machine.Text(Device(address) / "vendor") != "0x10de" ||
           !machine.Text(Device(address) / "class").starts_with("0x03");
  });
  return addresses;
}

void CheckIommu(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "iommu");
  const std::vector<std::string> gpus = PciGpus(machine);
  if (gpus.size() < 2) return list.NotChecked(kNoPairOnBus);
  std::vector<std::string> translated;
  for (const std::string& gpu : gpus) {
    if (!machine.Has(Device(gpu) / "iommu_group")) continue;
    const std::string type = machine.Text(Device(gpu) / "iommu_group/type");
    if (type.empty()) return list.NotChecked("an IOMMU is on, and the kernel does not say how");
    if (type != "identity") translated.push_back(gpu);
  }
  if (translated.empty()) return list.Ok("no IOMMU translates the GPUs' addresses");
  list.Warning(
      absl::StrCat("an IOMMU translates the addresses of the GPUs at ",
                   absl::StrJoin(translated, ", "), ", which can hang copies between them"),
      "boot with iommu=pt, or turn VT-d or AMD-Vi off in the BIOS; until then, set "
      "NCCL_P2P_DISABLE=1");
}

void CheckAcs(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "acs");
  const std::vector<std::string> gpus = PciGpus(machine);
  if (gpus.size() < 2) return list.NotChecked(kNoPairOnBus);
  std::vector<std::string> redirecting;
  for (const fs::path& port : SwitchPorts(machine, gpus)) {
    const std::string config = Bytes(port / "config");
    if (config.size() <= kUnprivilegedBytes) {
      return list.NotChecked("only root may read the PCI switches' settings",
                             "run `rankwatch doctor` as root, outside any container");
    }
    if (Redirects(config)) redirecting.push_back(port.filename());
  }
  if (redirecting.empty()) return list.Ok("no PCI switch sends the GPUs' traffic through the CPU");
  list.Warning(
      absl::StrCat("ACS sends traffic between GPUs through the CPU, which can hang it, at ",
                   absl::StrJoin(redirecting, ", ")),
      absl::StrCat("turn ACS off in the BIOS, or for each port as in `setpci -s ", redirecting[0],
                   " ECAP_ACS+0x6.w=0000`; a host of virtual machines needs it on"));
}

}  // namespace rankwatch::doctor
