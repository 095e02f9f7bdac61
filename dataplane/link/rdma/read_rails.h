// The queue pairs with which one shard reads for one fabric.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/link/rdma/read_state.h"

namespace weft {

// A shard has a queue pair on each of its own devices from the start. Its first long read has more
// made on all the other devices, and it *borrows* those while their own shards leave them idle.
class ReadRails : public std::enable_shared_from_this<ReadRails> {
 public:
  // Blocks. A device that refuses is left out, and this fails if all of `own` do.
  static Result<std::shared_ptr<ReadRails>> Open(const std::shared_ptr<RdmaFabric>& fabric,
                                                 RailMask own);
  ~ReadRails();

  const std::shared_ptr<RdmaFabric>& fabric() const { return fabric_; }
  // Null while there is no queue pair on that device. It never changes once it is there.
  ReadRail* at(size_t index) const { return rails_[index].load(std::memory_order_acquire); }

  // Begins to open the other devices' queue pairs, the first time that it is called.
  void Widen();

  bool adopted = false;  // A reader looks after them.

 private:
  explicit ReadRails(std::shared_ptr<RdmaFabric> fabric) : fabric_(std::move(fabric)) {}
  Status OpenRail(size_t index, bool borrowed);

  const std::shared_ptr<RdmaFabric> fabric_;
  std::array<std::atomic<ReadRail*>, kMaxRails> rails_{};
  bool widened_ = false;
};

}  // namespace weft
