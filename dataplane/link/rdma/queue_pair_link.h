#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "dataplane/link/rdma/faults.h"
#include "dataplane/link/rdma/link_buffers.h"
#include "dataplane/link/rdma/queue_pair_keeper.h"
#include "dataplane/link/rdma/rdma_link.h"

namespace weft {

// Copies each datagram into a send buffer, which keeps it until the device reports success.
class QueuePairLink final : public RdmaLink {
 public:
  static Result<std::shared_ptr<RdmaLink>> Open(std::shared_ptr<ProtectionDomain> domain,
                                                const RdmaOptions& options);
  ~QueuePairLink() override;

  const RdmaDevice& device() const override { return domain_->device(); }
  uint32_t receive_buffers() const override { return buffers_->receive_count(); }
  Result<RailAddress> local_address() const override { return keeper_->address(); }
  RailAddress last_address() const override { return keeper_->last_address(); }
  Result<std::shared_ptr<LinkRoute>> Connect(const RailAddress& peer) override;

  void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) override;
  std::span<const IncomingBurst> Receive() override;
  bool PrepareToSleep() override;
  int wait_descriptor() const override { return wake_->descriptor(); }
  bool reliable() const override { return domain_->info().kind == DeviceKind::kEfa; }
  size_t MaxDatagramSize(const LinkAddress& to) const override;
  size_t receive_capacity() const override;
  const LinkCounters& counters() const override { return counters_; }

 private:
  struct Route;
  struct SendSlot {
    Route* route = nullptr;  // Null while the buffer is free.
    uint32_t size = 0;
    uint32_t next_held = 0;
  };
  static constexpr size_t kCompletionsPerPoll = 64;

  explicit QueuePairLink(std::shared_ptr<ProtectionDomain> domain) : domain_(std::move(domain)) {}

  static Route* RouteOf(const LinkAddress& address);
  SendOutcome Accept(Route& route, const OutgoingBurst& burst);
  void Post(uint32_t slot);
  void Flush();
  void Release(uint32_t slot);

  void Fetch();
  void OnSent(uint32_t slot);
  void OnSendError(uint32_t slot, WorkError error);
  void OnReceiveError(WorkError error);
  void RepostReceives();

  void Hold(uint32_t slot);
  uint32_t TakeHeld(Route& route);
  void ResumeRoutes();
  void FailRoute(Route& route, Status cause);
  void FailQueuePair(Status cause);
  void HearFromKeeper();
  void ResetBuffers();

  // The order matters: the queue pair goes before its buffers, and both before the domain.
  std::shared_ptr<ProtectionDomain> domain_;
  std::unique_ptr<LinkBuffers> buffers_;
  std::shared_ptr<WakeSet> wake_;
  std::shared_ptr<QueuePairKeeper> keeper_;
  // Routes made for an earlier queue pair take no more datagrams.
  std::atomic<uint32_t> generation_{0};

  std::vector<SendSlot> slots_;
  std::vector<uint32_t> free_slots_;
  std::vector<std::shared_ptr<Route>> paused_;  // Each holds a slot, which bounds their number.

  std::vector<ibv_recv_wr> receive_requests_;
  std::vector<ibv_sge> receive_targets_;
  ibv_recv_wr* spent_ = nullptr;  // A chain of the receive requests that are not posted.
  uint32_t spent_count_ = 0;
  uint32_t group_size_ = 1;  // They are posted once there are this many.

  std::array<ibv_wc, kCompletionsPerPoll> completions_;
  size_t fetched_ = 0;
  std::array<IncomingBurst, kCompletionsPerPoll> arrivals_;
  LinkCounters counters_;
};

}  // namespace weft
