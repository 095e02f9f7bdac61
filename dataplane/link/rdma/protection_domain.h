#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "dataplane/link/rdma/address_cache.h"
#include "dataplane/link/rdma/device.h"
#include "weft/status.h"

namespace weft {

// Keeps one fabric's memory on a device from the peers of another. All that is made in it holds it.
class ProtectionDomain {
 public:
  static Result<std::shared_ptr<ProtectionDomain>> Create(std::shared_ptr<RdmaDevice> device,
                                                          size_t max_address_handles);
  ProtectionDomain(const ProtectionDomain&) = delete;
  ProtectionDomain& operator=(const ProtectionDomain&) = delete;
  ~ProtectionDomain();

  RdmaDevice& device() const { return *device_; }
  const DeviceInfo& info() const { return device_->info(); }
  ibv_pd* get() const { return domain_; }

  // Checks `peer`, which is untrusted, and blocks. Hold the domain for longer than the handle.
  Result<AddressHandle> AddressOf(const RailAddress& peer) const;

 private:
  ProtectionDomain(std::shared_ptr<RdmaDevice> device, ibv_pd* domain, size_t max_address_handles)
      : device_(std::move(device)), domain_(domain), max_address_handles_(max_address_handles) {}

  std::shared_ptr<RdmaDevice> device_;
  ibv_pd* domain_;
  size_t max_address_handles_;
};

// Whether `peer` is an address that a device like ours can post to.
Status CheckRailAddress(const DeviceInfo& ours, const RailAddress& peer);

// Why `bytes` could not be pinned for `purpose`. ENOMEM and EPERM usually mean the memlock limit:
// then the code is kResourceExhausted, and the message has the limit, the need and the fix.
Status PinningError(std::string_view purpose, uint64_t bytes, int error);

}  // namespace weft
