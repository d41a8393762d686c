// The buffers that threads record into, reused once every handler is done with them.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "record/raw.hpp"

namespace looptap::record {

using Chunk = std::array<Raw, 4096>;

class ChunkPool : public std::enable_shared_from_this<ChunkPool> {
 public:
  std::shared_ptr<Chunk> take() {
    std::unique_ptr<Chunk> chunk;
    {
      const std::scoped_lock lock(mutex_);
      if (!spare_.empty()) {
        chunk = std::move(spare_.back());
        spare_.pop_back();
      }
    }
    if (!chunk) chunk = std::make_unique_for_overwrite<Chunk>();
    return {chunk.release(), [pool = shared_from_this()](Chunk* used) { pool->give_back(used); }};
  }

 private:
  void give_back(Chunk* used) {
    constexpr std::size_t max_spare = 32;
    std::unique_ptr<Chunk> chunk(used);
    const std::scoped_lock lock(mutex_);
    if (spare_.size() < max_spare) spare_.push_back(std::move(chunk));
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<Chunk>> spare_;
};

}  // namespace looptap::record
