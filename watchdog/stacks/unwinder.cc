#include "watchdog/stacks/unwinder.h"

#include <elfutils/libdwfl.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "absl/strings/match.h"
#include "watchdog/base/printable.h"
#include "watchdog/stacks/symbols.h"

namespace rankwatch {
namespace {

using journal::ThreadSnapshot;

constexpr size_t kMaxDepth = 256;
constexpr int kMaxGuesses = 32;

}  // namespace

bool InRuntime(const proto::Site& frame) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"/libc.so", "/libc-2", "/libpthread", "/libstdc++",
                                         "[vdso"},
      [&](const char* name) { return absl::StrContains(frame.object(), name); });
}

Unwinder::Unwinder(pid_t pid) {
  static constexpr Dwfl_Callbacks kFiles = {.find_elf = dwfl_linux_proc_find_elf,
                                            .find_debuginfo = dwfl_standard_find_debuginfo};
  static constexpr Dwfl_Thread_Callbacks kThreads = {
      .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
      .get_thread = [](Dwfl*, pid_t, void* self,
                       void** thread) { return (*thread = self) != nullptr; },
      .memory_read =
          [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* self) {
            return static_cast<Unwinder*>(self)->ReadWord(address, *word);
          },
      .set_initial_registers =
          [](Dwfl_Thread* thread, void* argument) {
            const auto& self = *static_cast<Unwinder*>(argument);
            const uint64_t* registers = self.snapshot_->registers;
            for (int i = 0; i < std::ssize(self.snapshot_->registers); ++i) {
              if (self.snapshot_->all_registers != 0 || i == ThreadSnapshot::kStackPointer) {
                dwfl_thread_state_registers(thread, i, 1, registers + i);
              } else if (i == ThreadSnapshot::kFramePointer && self.frame_pointer_ != 0) {
                dwfl_thread_state_registers(thread, i, 1, &self.frame_pointer_);
              }
            }
            dwfl_thread_state_register_pc(thread, registers[ThreadSnapshot::kProgramCounter]);
            return true;
          },
  };
  dwfl_ = dwfl_begin(&kFiles);
  if (dwfl_ == nullptr) return;
  dwfl_linux_proc_report(dwfl_, pid);
  dwfl_report_end(dwfl_, nullptr, nullptr);
  dwfl_attach_state(dwfl_, nullptr, pid, &kThreads, this);
}

Unwinder::~Unwinder() { dwfl_end(dwfl_); }

bool Unwinder::ReadWord(uint64_t address, uint64_t& word) const {
  const uint64_t offset = address - snapshot_->registers[ThreadSnapshot::kStackPointer];
  const uint64_t bytes = std::min<uint64_t>(snapshot_->stack_bytes, sizeof snapshot_->stack);
  if (bytes < sizeof word || offset > bytes - sizeof word) return false;
  std::memcpy(&word, snapshot_->stack + offset, sizeof word);
  return true;
}

NativeStack Unwinder::Unwind(const ThreadSnapshot& snapshot) {
  if (dwfl_ == nullptr) return {};
  snapshot_ = &snapshot;
  NativeStack plain = Walk(0);
  if (plain.complete || snapshot.all_registers != 0) return plain;

  // /proc does not give the frame pointer, which code built with one needs. It points at a saved
  // frame pointer and a return address, so each such pair on the stack is tried, innermost first.
  uint64_t slot = snapshot.registers[ThreadSnapshot::kStackPointer], saved = 0, caller = 0;
  for (int guesses = 0; guesses < kMaxGuesses && ReadWord(slot + 8, caller); slot += 8) {
    ReadWord(slot, saved);
    const bool links =
        saved <= UINT16_MAX || (saved > slot && saved - slot < sizeof snapshot.stack);
    if (!links || dwfl_addrmodule(dwfl_, caller) == nullptr) continue;
    ++guesses;
    if (NativeStack guess = Walk(slot);
        guess.complete && guess.frames.size() > plain.frames.size()) {
      return guess;
    }
  }
  return plain;
}

NativeStack Unwinder::Walk(uint64_t frame_pointer) {
  frame_pointer_ = frame_pointer;
  std::vector<uint64_t> addresses;
  dwfl_getthread_frames(
      dwfl_, snapshot_->tid,
      [](Dwfl_Frame* frame, void* argument) -> int {
        auto& found = *static_cast<std::vector<uint64_t>*>(argument);
        Dwarf_Addr address = 0;
        bool running = false;
        if (!dwfl_frame_pc(frame, &address, &running)) return DWARF_CB_ABORT;
        // A return address is past its call, and may be on the next line.
        found.push_back(running ? address : address - 1);
        return found.size() < kMaxDepth ? DWARF_CB_OK : DWARF_CB_ABORT;
      },
      &addresses);

  NativeStack stack;
  for (const uint64_t address : addresses) {
    if (Describe(address).object().empty()) break;
    stack.frames.push_back(Describe(address));
  }
  // Every thread starts in the C library, one frame from the outermost.
  stack.complete = stack.frames.size() == addresses.size() && stack.frames.size() > 2 &&
                   InRuntime(*(stack.frames.end() - 2)) &&
                   !std::all_of(stack.frames.begin(), stack.frames.end() - 2, InRuntime);
  return stack;
}

const proto::Site& Unwinder::Describe(uint64_t address) {
  const auto [entry, fresh] = described_.try_emplace(address);
  proto::Site& site = entry->second;
  Dwfl_Module* module = fresh ? dwfl_addrmodule(dwfl_, address) : nullptr;
  if (module == nullptr) return site;
  Dwarf_Addr start = 0;
  site.set_object(Printable(
      dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr)));
  site.set_offset(address - start);
  Symbolise(module, address, site);
  return site;
}

}  // namespace rankwatch
