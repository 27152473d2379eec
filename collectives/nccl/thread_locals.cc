// The wrapper's thread-locals. In a shared library finding one is a call, so they share one.

#include "collectives/nccl/group.h"
#include "collectives/nccl/launch.h"
#include "collectives/nccl/real_nccl.h"

namespace rankwatch::nccl {
namespace {

struct Locals {
  bool inside_nccl = false;
  Group group;
  Launch launch;
};

[[gnu::const, gnu::noinline]] Locals& Own() {
  static constinit thread_local Locals locals;
  return locals;
}

}  // namespace

bool& InsideNccl() { return Own().inside_nccl; }
Group& Group::Get() { return Own().group; }
Launch& Launch::Get() { return Own().launch; }

}  // namespace rankwatch::nccl
