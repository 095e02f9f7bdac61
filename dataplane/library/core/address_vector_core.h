#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "dataplane/formats/address.h"
#include "weft/address_vector.h"

namespace weft {

// Whether an endpoint of `fabric` can use this address.
Status CheckAddress(const EndpointAddress& address, FabricId fabric);

// What stands behind an AddressVector. Any thread may use it.
class AddressVectorCore {
 public:
  // Its handles' indexes start here, far above those of an endpoint's own.
  static constexpr uint32_t kFirstIndex = 1U << 31;
  static constexpr size_t kMaxEntries = 1 << 20;

  explicit AddressVectorCore(FabricId fabric) : fabric_(fabric) {}

  Result<Peer> Insert(const Address& address, uint64_t user_id);
  Status Remove(Peer peer);
  Status SetUserId(Peer peer, uint64_t user_id);
  Result<AddressEntry> Lookup(Peer peer) const;
  // Returns the handle and the user id.
  std::optional<std::pair<Peer, uint64_t>> Find(const EndpointAddress& address) const;
  std::vector<Peer> Handles() const;

  // It rises with each change, so endpoints can keep what they looked up. It is never 0.
  const std::atomic<uint64_t>& version() const { return version_; }

 private:
  struct Slot {
    AddressEntry entry;
    Peer handle;
    uint64_t insertions = 0;
  };
  using Key = std::pair<IpPort, EndpointId>;

  static Key KeyOf(const EndpointAddress& address) { return {address.gateway, address.endpoint}; }
  Status Check(Peer peer) const;

  const FabricId fabric_;
  std::atomic<uint64_t> version_{1};
  mutable std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_;
  std::map<Key, uint32_t> by_address_;
};

}  // namespace weft
