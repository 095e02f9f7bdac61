#include "dataplane/link/rdma/queue_pair.h"

#include <fcntl.h>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/efa_attributes.h"

namespace weft {
namespace {

// When a peer has no receive buffer free, the device's default is to retry for ever, in a slot that
// other peers then cannot use.
constexpr uint8_t kFirmwareRnrRetries = 3;

uint32_t NewQkey(uint32_t previous) {
  uint32_t qkey = 0;
  // A qkey with its top bit set needs privileges.
  while (qkey == 0 || qkey == previous) qkey = RandomId() & 0x7fff'ffff;
  return qkey;
}

}  // namespace

RailAddress AddressOfDevice(const DeviceInfo& device) {
  return {.gid = device.gid,
          .part_id = device.part_id,
          .max_datagram_size = device.max_datagram_size,
          .max_read_size = device.max_read_size,
          .lid = device.lid,
          .kind = device.kind};
}

Result<std::unique_ptr<QueuePair>> QueuePair::Create(std::shared_ptr<ProtectionDomain> domain,
                                                     const QueuePairShape& shape,
                                                     uint32_t previous_qkey) {
  std::unique_ptr<QueuePair> made(new QueuePair(std::move(domain)));
  WEFT_RETURN_IF_ERROR(made->CreateCompletionQueue(shape));
  WEFT_RETURN_IF_ERROR(made->CreateQueues(shape));
  WEFT_RETURN_IF_ERROR(made->Activate(NewQkey(previous_qkey)));
  return made;
}

QueuePair::~QueuePair() {
  Stop();
  if (completions_ != nullptr) ibv_destroy_cq(completions_);
  if (channel_ != nullptr) ibv_destroy_comp_channel(channel_);
}

Status QueuePair::Failure(std::string_view what, int error) const {
  Status cause = SystemError(Concat("cannot ", what, " on ", domain_->info().name), error);
  if (error != ENOMEM) return cause;
  const std::optional<uint64_t> limit = MemlockLimit();
  return {cause.code(),
          Concat(cause.message(), "; the device allows ", domain_->info().max_queue_pairs,
                 " queue pairs, and each fabric takes two or more",
                 limit ? Concat("; or raise the memlock limit of ", *limit / kKiB, " KiB") : "")};
}

Status QueuePair::CreateCompletionQueue(const QueuePairShape& shape) {
  ibv_context* const context = domain_->device().context();
  // Room for all that can be posted, because an overflow drops completions without a sign.
  const int size = shape.send_depth + shape.receive_depth;
  // libfabric leaves interrupts off. But a message may come at any time, and without them an idle
  // shard would have to spin.
  if (shape.use == QueuePairShape::Use::kMessages) {
    channel_ = ibv_create_comp_channel(context);
    if (channel_ != nullptr) {
      if (fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0) {
        return Failure("set up a completion channel", errno);
      }
      completions_ = ibv_create_cq(context, size, nullptr, channel_, 0);
      if (completions_ != nullptr) return {};
    }
    // Older EFA devices and drivers have no event queues.
    if (errno != EOPNOTSUPP && errno != EINVAL) return Failure("make a completion queue", errno);
    if (channel_ != nullptr) ibv_destroy_comp_channel(std::exchange(channel_, nullptr));
  }
  completions_ = ibv_create_cq(context, size, nullptr, nullptr, 0);
  return completions_ != nullptr ? Status() : Failure("make a completion queue", errno);
}

Status QueuePair::CreateQueues(const QueuePairShape& shape) {
  const DeviceInfo& device = domain_->info();
  ibv_context* const context = domain_->device().context();
  const bool reads = shape.use == QueuePairShape::Use::kReads;
  inline_size_ = reads ? 0 : device.max_inline_size;

  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = completions_;
  wanted.cap = {.max_send_wr = shape.send_depth,
                .max_recv_wr = shape.receive_depth,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = inline_size_};
  wanted.sq_sig_all = 1;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.pd = domain_->get();
  wanted.send_ops_flags = reads ? IBV_QP_EX_WITH_RDMA_READ : IBV_QP_EX_WITH_SEND;

  if (device.kind == DeviceKind::kEfa) {
    wanted.qp_type = IBV_QPT_DRIVER;
    std::atomic<bool>& refuses_low_latency = domain_->device().refuses_low_latency;
    if (!reads && !refuses_low_latency) {
      queue_pair_ =
          EfaQueuePairAttributes{.service_level = EfaQueuePairAttributes::kLowLatency}.Create(
              context, wanted);
      if (queue_pair_ == nullptr && errno != ENOMEM) refuses_low_latency = true;
    }
    if (queue_pair_ == nullptr) queue_pair_ = EfaQueuePairAttributes().Create(context, wanted);
  } else {
    wanted.qp_type = IBV_QPT_UD;
    ibv_qp_init_attr_ex without_inline = wanted;
    without_inline.cap.max_inline_data = 0;
    queue_pair_ = ibv_create_qp_ex(context, &wanted);
    if (queue_pair_ == nullptr && errno == EINVAL) {
      inline_size_ = 0;
      queue_pair_ = ibv_create_qp_ex(context, &without_inline);
    }
  }
  if (queue_pair_ == nullptr) return Failure("make a queue pair", errno);
  poster_ = ibv_qp_to_qp_ex(queue_pair_);
  return poster_ != nullptr ? Status() : Failure("post in batches", EOPNOTSUPP);
}

Status QueuePair::Activate(uint32_t qkey) {
  const DeviceInfo& device = domain_->info();
  ibv_qp_attr settings{};
  settings.port_num = device.port;
  settings.qkey = qkey;
  settings.rnr_retry = kFirmwareRnrRetries;
  const std::pair<ibv_qp_state, int> steps[] = {
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
      {IBV_QPS_RTR, 0},
      {IBV_QPS_RTS, IBV_QP_SQ_PSN | (device.can_limit_rnr_retries ? IBV_QP_RNR_RETRY : 0)}};
  for (const auto& [state, mask] : steps) {
    settings.qp_state = state;
    const int error = ibv_modify_qp(queue_pair_, &settings, IBV_QP_STATE | mask);
    if (error != 0) return Failure("start a queue pair", error);
  }
  address_ = AddressOfDevice(device);
  address_.queue_pair = queue_pair_->qp_num;
  address_.qkey = qkey;
  return {};
}

bool QueuePair::IsReadyToSend() const {
  ibv_qp_attr settings{};
  ibv_qp_init_attr shape{};
  return ibv_query_qp(queue_pair_, &settings, IBV_QP_STATE, &shape) == 0 &&
         settings.qp_state == IBV_QPS_RTS;
}

bool QueuePair::Stop() {
  if (queue_pair_ == nullptr) return true;
  // libefa frees its rings before it asks the kernel, so a destruction that failed cannot be
  // repeated. A reset stops the queue pair too, and leaks it.
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  const int error = std::exchange(destroy_tried_, true)
                        ? ibv_modify_qp(queue_pair_, &reset, IBV_QP_STATE)
                        : ibv_destroy_qp(queue_pair_);
  // EIO: the kernel has taken the device away, and destroyed all that was on it.
  if (error != 0 && error != EIO) return false;
  queue_pair_ = nullptr;
  return true;
}

bool QueuePair::Arm(WakeSet& wake) {
  if (channel_ == nullptr) return false;
  ibv_cq* source = nullptr;
  void* unused = nullptr;
  // An event that is not acknowledged would block the queue's destruction.
  while (ibv_get_cq_event(channel_, &source, &unused) == 0) ibv_ack_cq_events(source, 1);
  watched_ = watched_ || wake.Watch(channel_->fd);
  return watched_ && ibv_req_notify_cq(completions_, 0) == 0;
}

}  // namespace weft
