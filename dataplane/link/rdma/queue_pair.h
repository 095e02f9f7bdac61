#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <span>

#include "dataplane/link/rdma/protection_domain.h"
#include "dataplane/link/rdma/rail_address.h"
#include "dataplane/link/rdma/wake_set.h"
#include "weft/status.h"

namespace weft {

// How often a sleeper must look at a queue pair that cannot wake it.
inline constexpr Duration kUnarmedPollInterval = std::chrono::microseconds(500);

struct QueuePairShape {
  enum class Use : uint8_t { kMessages, kReads };

  Use use = Use::kMessages;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
};

// Where a work request goes.
struct Destination {
  ibv_ah* handle = nullptr;
  uint32_t queue_pair = 0;
  uint32_t qkey = 0;
};

// An SRD or UD queue pair that is ready to send, with a completion queue of its own:
// completions outlive their queue pair, and would confuse a successor that shared the queue.
// One thread at a time posts and polls, and it never posts more than the shape's depths.
class QueuePair {
 public:
  // Blocks. The new qkey differs from `previous_qkey`.
  static Result<std::unique_ptr<QueuePair>> Create(std::shared_ptr<ProtectionDomain> domain,
                                                   const QueuePairShape& shape,
                                                   uint32_t previous_qkey);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  const RailAddress& address() const { return address_; }

  // Both block. Once Stop() has returned true, the device touches no memory for it.
  bool IsReadyToSend() const;
  bool Stop();

  // The first Add opens a batch, and Flush() posts all of it or none. Never Poll() in between.
  void AddSend(uint64_t id, const Destination& to, ConstBytes bytes, uint32_t key) {
    Begin(id);
    const bool is_inline = bytes.size() <= inline_size_;
    // The setter should be enough, but Soft-RoCE looks only at the flag.
    if (is_inline) poster_->wr_flags |= IBV_SEND_INLINE;
    ibv_wr_send(poster_);
    if (is_inline) {
      ibv_wr_set_inline_data(poster_, const_cast<std::byte*>(bytes.data()), bytes.size());
    } else {
      ibv_wr_set_sge(poster_, key, reinterpret_cast<uintptr_t>(bytes.data()), bytes.size());
    }
    ibv_wr_set_ud_addr(poster_, to.handle, to.queue_pair, to.qkey);
  }
  void AddRead(uint64_t id, const Destination& from, uint64_t remote_address, uint32_t remote_key,
               MutableBytes into, uint32_t local_key) {
    Begin(id);
    ibv_wr_rdma_read(poster_, remote_key, remote_address);
    ibv_wr_set_sge(poster_, local_key, reinterpret_cast<uintptr_t>(into.data()), into.size());
    ibv_wr_set_ud_addr(poster_, from.handle, from.queue_pair, from.qkey);
  }
  // Both return 0 or an errno.
  [[nodiscard]] int Flush() {
    return std::exchange(in_batch_, false) ? ibv_wr_complete(poster_) : 0;
  }
  [[nodiscard]] int PostReceives(ibv_recv_wr* chain) {
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(queue_pair_, chain, &refused);
  }

  // Returns how many completions it wrote, or a negative number if the queue is broken.
  int Poll(std::span<ibv_wc> out) { return ibv_poll_cq(completions_, out.size(), out.data()); }

  // Has the next completion wake `wake`, which is always the same. Earlier ones will not, so poll
  // once more, and sleep only if that finds none: on EFA, taking a completion disarms the queue.
  // False if the device cannot: then poll every kUnarmedPollInterval.
  [[nodiscard]] bool Arm(WakeSet& wake);

 private:
  explicit QueuePair(std::shared_ptr<ProtectionDomain> domain) : domain_(std::move(domain)) {}

  Status CreateCompletionQueue(const QueuePairShape& shape);
  Status CreateQueues(const QueuePairShape& shape);
  Status Activate(uint32_t qkey);
  Status Failure(std::string_view what, int error) const;

  void Begin(uint64_t id) {
    if (!std::exchange(in_batch_, true)) ibv_wr_start(poster_);
    poster_->wr_id = id;
    poster_->wr_flags = IBV_SEND_SIGNALED;  // EFA refuses anything less.
  }

  std::shared_ptr<ProtectionDomain> domain_;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* completions_ = nullptr;
  ibv_qp* queue_pair_ = nullptr;
  ibv_qp_ex* poster_ = nullptr;
  RailAddress address_;
  uint32_t inline_size_ = 0;
  bool in_batch_ = false;
  bool watched_ = false;
  bool destroy_tried_ = false;
};

// All of a device's address but the queue pair.
RailAddress AddressOfDevice(const DeviceInfo& device);

}  // namespace weft
