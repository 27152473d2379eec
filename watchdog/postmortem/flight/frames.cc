#include "watchdog/postmortem/flight/frames.h"

#include <string_view>

#include "absl/hash/hash.h"
#include "absl/strings/match.h"
#include "watchdog/base/printable.h"

namespace rankwatch::flight {
namespace {

constexpr size_t kMaxFrames = 128, kMaxTextBytes = 1024;

bool InPython(std::string_view file) { return file.ends_with(".py") || file.starts_with('<'); }

}  // namespace

Frames::Owner Frames::OwnerOf(Value frame) {
  if (frame.type != Value::kDictionary) return kNative;
  owners_.resize(document_.containers());
  Owner& owner = owners_[frame.container];
  if (owner != kNotRead) return owner;
  const std::string_view file = document_.Find(frame, "filename").text();
  if (!InPython(file)) return owner = kNative;
  if (absl::StrContains(file, "/torch/") || file.starts_with("<frozen")) return owner = kPyTorch;
  const bool installed =
      absl::StrContains(file, "-packages/") || absl::StrContains(file, "/lib/python3");
  return owner = installed ? kLibrary : kUser;
}

proto::Site Frames::Read(Value frame) const {
  const auto text = [&](std::string_view key) {
    return Printable(document_.Find(frame, key).text().substr(0, kMaxTextBytes));
  };
  proto::Site site;
  site.set_file(text("filename"));
  site.set_function(text("name"));
  site.set_line(static_cast<int>(document_.Find(frame, "line").integer_or(0)));
  return site;
}

uint64_t Frames::SiteOf(Value frames) {
  Value best;
  Owner best_owner = kNative;
  for (const Value& frame : document_.Items(frames)) {
    const Owner owner = OwnerOf(frame);
    if (owner <= best_owner) continue;
    best = frame;
    best_owner = owner;
    if (owner == kUser) break;
  }
  if (best_owner == kNative) return 0;
  const uint64_t id = 1 | absl::HashOf(document_.Find(best, "filename").text(),
                                       document_.Find(best, "line").integer_or(0));
  if (const auto [entry, fresh] = sites_.try_emplace(id); fresh) {
    entry->second = Read(best);
    entry->second.set_id(id);
  }
  return id;
}

std::vector<proto::Site> Frames::Stack(Value frames) const {
  std::vector<proto::Site> stack;
  for (const Value& frame : document_.Items(frames)) {
    if (InPython(document_.Find(frame, "filename").text())) stack.push_back(Read(frame));
    if (stack.size() == kMaxFrames) break;
  }
  return stack;
}

}  // namespace rankwatch::flight
