#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "dataplane/link/rdma/rail_address.h"
#include "weft/status.h"

struct ibv_ah;
struct ibv_pd;

namespace weft {

// Dropping one never calls the device: the cache keeps a reference of its own.
using AddressHandle = std::shared_ptr<ibv_ah>;

// One device's address handles, one for each protection domain and peer device. They are finite
// and slow to make, so unused ones are kept until their room is needed. Every call can block.
class AddressCache {
 public:
  explicit AddressCache(const DeviceInfo& device) : device_(device) {}

  // The cache then holds no more than `capacity` handles.
  Result<AddressHandle> Acquire(ibv_pd* domain, const RailAddress& peer, size_t capacity);
  // Destroys a domain's handles, which nobody may hold any more.
  void Forget(ibv_pd* domain);

 private:
  using Key = std::tuple<ibv_pd*, Gid, uint16_t>;
  struct Entry {
    AddressHandle handle;
    uint64_t last_acquired = 0;
  };

  Result<AddressHandle> Create(ibv_pd* domain, const RailAddress& peer);
  bool EvictOldestUnused();

  const DeviceInfo& device_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  uint64_t acquisitions_ = 0;
};

}  // namespace weft
