// Drives RDMA devices: their links for messages, registered memory, and reads from peers. An
// RdmaFabric is the way in. It holds what all shards of one fabric share on the node's devices of
// one kind. Queue pairs are each shard's own.
//
//   off the poller   fabric = RdmaFabric::Open(discovery.OfKind(DeviceKind::kEfa), options)
//                    link = fabric->OpenLink(rail, true); ours = ReadRails::Open(fabric, ...)
//   handshake        swap link->local_address() and fabric->DescribeRails()
//                    route = link->Connect(theirs); peer = ReadPeer::Connect(ours, their_rails,
//                    ...)
//   poller           link->Send(route->address(), ...); reader->Start({peer, ...})
//
// May use: dataplane/base, dataplane/link, api/include.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "dataplane/link/rdma/device.h"
#include "dataplane/link/rdma/rail_address.h"
#include "dataplane/link/rdma/rdma_link.h"
#include "dataplane/link/rdma/registration.h"
#include "weft/status.h"

namespace weft {

struct RdmaOptions {
  // Each buffer holds one datagram. A link takes fewer where the device or the memlock limit asks.
  uint32_t send_buffers = 512;
  uint32_t receive_buffers = 1024;
  // Each posting of receives rings the device's doorbell, so spent buffers wait until they fill one
  // of this many groups. At least 2.
  uint32_t receive_groups = 64;
  // This bounds each device's handles, the unused ones that are kept for later included.
  uint32_t max_address_handles = 4096;
  // So many links of the fabric divide its part of the memlock limit.
  uint32_t links = 1;
  TenantId tenant = kNodeTenant;  // Its firmware commands take this tenant's turns.
};

// Any thread may call it, but only the calls that do not block belong on a poller. Any thread may
// drop it and all that it makes, in any order: the executor does the slow part.
class RdmaFabric : public std::enable_shared_from_this<RdmaFabric> {
 public:
  // Makes a protection domain on each of the first kMaxRails devices. A device that refuses is left
  // out. Fails if all do.
  static Result<std::shared_ptr<RdmaFabric>> Open(const RdmaDevices& devices,
                                                  const RdmaOptions& options);

  // The calls of this group do not block.
  TenantId tenant() const { return options_.tenant; }
  size_t rail_count() const { return domains_.size(); }
  const std::shared_ptr<ProtectionDomain>& domain(size_t rail) const { return domains_[rail]; }
  const RdmaDevice& device(size_t rail) const;
  RailMask reading_rails() const { return reading_rails_; }
  // The queue pair at which peers aim their reads of each rail. One that has none cannot be read.
  std::vector<RailAddress> DescribeRails() const;
  // It rises when peers must be given that description again.
  uint64_t rails_version() const { return rails_version_.load(std::memory_order_relaxed); }
  void OnLinkRebuilt() { ++rails_version_; }

  // Makes a link for messages on a rail. One link of each rail `serves_reads`: its queue pair is
  // always being polled, so a failure shows without a firmware command.
  Result<std::shared_ptr<RdmaLink>> OpenLink(size_t rail, bool serves_reads);

  // Pins `memory` once for each of `rails` that can read. `keep_alive` keeps it mapped.
  Result<std::shared_ptr<const RdmaRegistration>> Register(MutableBytes memory, MemoryAccess access,
                                                           std::shared_ptr<const void> keep_alive,
                                                           const RegistrationOwner& owner = {},
                                                           RailMask rails = kAllRails);

 private:
  explicit RdmaFabric(const RdmaOptions& options) : options_(options) {}

  const RdmaOptions options_;
  std::vector<std::shared_ptr<ProtectionDomain>> domains_;
  RailMask reading_rails_ = 0;
  std::atomic<uint64_t> rails_version_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<RdmaLink>> read_servers_;
};

// Waits until all that has been dropped so far is released and unpinned, or has been refused once.
void AwaitRdmaCleanup();
// Waits until no queue pair or address handle is being made ahead of its use.
void AwaitRdmaPreparations();

}  // namespace weft
