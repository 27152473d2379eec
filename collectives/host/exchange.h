#ifndef COLLECTIVES_HOST_EXCHANGE_H_
#define COLLECTIVES_HOST_EXCHANGE_H_

#include <nccl.h>

#include <cstddef>
#include <vector>

#include "collectives/host/endpoint.h"

namespace rankwatch::host {

// The bytes that one call sends to peers and receives from them: at most one block each way per
// peer.
class Exchange {
 public:
  Exchange(const Endpoint& endpoint, Channel channel) : endpoint_(&endpoint), channel_(channel) {}

  void Send(int peer, const void* data, size_t bytes) {
    if (bytes > 0) sends_.push_back({peer, static_cast<const char*>(data), bytes});
  }
  void Receive(int peer, void* data, size_t bytes) {
    if (bytes > 0) receives_.push_back({peer, static_cast<char*>(data), bytes});
  }

  // Moves what the pipes allow. Returns ncclInProgress until everything has moved.
  ncclResult_t operator()() {
    std::erase_if(sends_, [&](Block<const char>& block) {
      return Move(block, endpoint_->segment->pipe(channel_, endpoint_->rank, block.peer),
                  &Pipe::Write);
    });
    std::erase_if(receives_, [&](Block<char>& block) {
      return Move(block, endpoint_->segment->pipe(channel_, block.peer, endpoint_->rank),
                  &Pipe::Read);
    });
    return sends_.empty() && receives_.empty() ? ncclSuccess : ncclInProgress;
  }

 private:
  template <typename Byte>
  struct Block {
    int peer;
    Byte* data;
    size_t bytes;
  };

  // Returns whether the whole block has moved.
  template <typename Byte>
  bool Move(Block<Byte>& block, Pipe pipe, size_t (Pipe::*move)(Byte*, size_t)) const {
    while (const size_t moved = (pipe.*move)(block.data, block.bytes)) {
      block.data += moved;
      block.bytes -= moved;
      endpoint_->segment->seats()[block.peer].Ring();
    }
    return block.bytes == 0;
  }

  const Endpoint* endpoint_;
  Channel channel_;
  std::vector<Block<const char>> sends_;
  std::vector<Block<char>> receives_;
};

}  // namespace rankwatch::host

#endif  // COLLECTIVES_HOST_EXCHANGE_H_
