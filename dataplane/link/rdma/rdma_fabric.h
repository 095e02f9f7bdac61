// Drives RDMA devices: their links for messages, registered memory, and reads from peers. An
// RdmaFabric is the way in. It holds what one fabric has open on the node's devices of one kind.
//
//   off the poller   fabric = RdmaFabric::Open(discovery.OfKind(DeviceKind::kEfa), options)
//                    link = fabric->OpenLink(0)
//   handshake        swap link->local_address() and fabric->DescribeRails()
//                    route = link->Connect(theirs); peer = fabric->ConnectRails(their_rails)
//   poller           link->Send(route->address(), ...); reader->Start({peer, ...})
//
// May use: dataplane/base, dataplane/link, api/include.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/base/waiting.h"
#include "dataplane/link/rdma/device.h"
#include "dataplane/link/rdma/rail_address.h"
#include "dataplane/link/rdma/rdma_link.h"
#include "dataplane/link/rdma/registration.h"
#include "weft/status.h"

namespace weft {

class ReadPeer;
struct ReadRail;

struct RdmaOptions {
  // Each buffer holds one datagram. A link takes fewer where the device or the memlock limit asks.
  uint32_t send_buffers = 512;
  uint32_t receive_buffers = 1024;
  // Each posting of receives rings the device's doorbell, so spent buffers wait until they fill one
  // of this many groups. At least 2.
  uint32_t receive_groups = 64;
  // This bounds each device's handles, the unused ones that are kept for later included.
  uint32_t max_address_handles = 4096;
};

// Any thread may call it, but only the calls that do not block belong on the poller. Any thread may
// drop it and all that it makes, in any order: the executor does the slow part.
class RdmaFabric : public std::enable_shared_from_this<RdmaFabric> {
 public:
  // Makes a protection domain on each of the first kMaxRails devices, and a queue pair for reads
  // on those that can read. A device that refuses is left out. Fails if all do.
  static Result<std::shared_ptr<RdmaFabric>> Open(const RdmaDevices& devices,
                                                  const RdmaOptions& options);
  ~RdmaFabric();

  // The calls of this group do not block.
  size_t rail_count() const { return domains_.size(); }
  const RdmaDevice& device(size_t rail) const;
  bool can_read() const;
  bool Owns(const RdmaRegistration& registration) const;
  // Returns an address for each rail, for the peer's ConnectRails() and RdmaReader::UpdatePeer().
  std::vector<RailAddress> DescribeRails() const;

  // The link for messages on a rail: the same one for as long as somebody holds it. It has a queue
  // pair of its own, so that messages never queue behind reads.
  Result<std::shared_ptr<RdmaLink>> OpenLink(size_t rail);

  // Makes the address handles for reads in both directions. Each side must hold its result before
  // the other reads. kInvalidArgument, with the reason, if the two cannot read from each other.
  Result<std::shared_ptr<ReadPeer>> ConnectRails(std::span<const RailAddress> peer_rails);

  // Pins `memory` once for each rail that can read. `keep_alive` keeps it mapped.
  Result<std::shared_ptr<const RdmaRegistration>> Register(MutableBytes memory, MemoryAccess access,
                                                           std::shared_ptr<const void> keep_alive,
                                                           const RegistrationOwner& owner = {});

  // The reader keeps its state for a rail here. It is null if that rail cannot read.
  ReadRail* read_rail(size_t rail) const { return read_rails_[rail].get(); }

 private:
  explicit RdmaFabric(const RdmaOptions& options);
  Status AddRail(const std::shared_ptr<RdmaDevice>& device);

  RdmaOptions options_;
  std::vector<std::shared_ptr<ProtectionDomain>> domains_;
  std::vector<std::unique_ptr<ReadRail>> read_rails_;
  JobMutex links_mutex_;
  std::vector<std::weak_ptr<RdmaLink>> links_;
};

// Waits until all that has been dropped so far is released and unpinned, or has been refused once.
void AwaitRdmaCleanup();

}  // namespace weft
