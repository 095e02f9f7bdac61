// Creating completion queues and queue pairs, and moving the latter between states.

#include <rdma/efa-abi.h>
#include <rdma/ib_user_verbs.h>

#include <bit>
#include <optional>

#include "tests/support/efa_model/commands.h"
#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

constexpr uint32_t kPrivilegedQkeyBit = 1U << 31;

// Its last two fields are newer than Debian's header.
struct QpRequest {
  uint32_t mask = 0;
  uint32_t receive_ring_bytes = 0;
  uint32_t send_ring_bytes = 0;
  uint32_t type = 0;
  uint16_t flags = 0;
  uint8_t service_level = 0;
};

template <typename Map>
auto* Find(Map& objects, uint32_t handle) {
  const auto found = objects.find(handle);
  return found != objects.end() ? &found->second : nullptr;
}

// The plain and the extended form of these two commands differ only in what the model ignores.
template <typename Core>
int CreateCqFrom(Context& context, const Command& command) {
  const auto request = command.request<Core>();
  const auto efa = command.driver_request<Core, efa_ibv_create_cq>();
  const Profile& profile = context.device.node.profile();
  const bool names_senders = (efa.flags & EFA_CREATE_CQ_WITH_SGID) != 0;
  const auto channel = context.channels[request.comp_channel].lock();
  if (!std::has_single_bit(request.cqe) || request.cqe > kMaxCqEntries || efa.num_sub_cqs != 1 ||
      (request.comp_channel >= 0 && channel == nullptr) ||
      (efa.cq_entry_size != sizeof(CompletionEntry) &&
       (names_senders || efa.cq_entry_size != CompletionEntry::kShortBytes))) {
    return EINVAL;
  }
  if ((channel != nullptr && !profile.cq_events) || (names_senders && !profile.source_gid)) {
    return EOPNOTSUPP;
  }
  if (context.device.gauge(kCqs) >= profile.max_cq) return ENOMEM;

  const uint32_t handle = ++context.last_handle;
  const CompletionQueue::Shape shape{request.cqe, efa.cq_entry_size,   names_senders,
                                     channel,     request.user_handle, profile.checks_cq_room};
  const CompletionQueue& cq =
      context.cqs.try_emplace(handle, context.device, context.memory, shape).first->second;
  return command.Reply(ib_uverbs_create_cq_resp{.cq_handle = handle, .cqe = request.cqe},
                       efa_ibv_create_cq_resp{.comp_mask = EFA_CREATE_CQ_RESP_DB_OFF,
                                              .q_mmap_key = cq.ring().offset(),
                                              .q_mmap_size = cq.ring().size(),
                                              .cq_idx = static_cast<uint16_t>(handle),
                                              .db_mmap_key = cq.doorbell().offset()});
}

int CheckShape(const QueuePair::Shape& shape, const Profile& profile) {
  const ibv_qp_cap& capacity = shape.capacity;
  if (shape.send_completions == nullptr || shape.receive_completions == nullptr ||
      capacity.max_send_wr > kMaxSendDepth || shape.receive_entries > kMaxReceiveDepth ||
      capacity.max_send_sge > kMaxSendSges || capacity.max_recv_sge > kMaxReceiveSges ||
      capacity.max_inline_data > profile.inline_bytes) {
    return EINVAL;
  }
  const bool low_latency = profile.low_latency && shape.service_level == kLowLatencyServiceLevel;
  return shape.service_level == 0 || low_latency ? 0 : EOPNOTSUPP;
}

template <typename Core>
int CreateQpFrom(Context& context, const Command& command) {
  const auto request = command.request<Core>();
  const auto efa = command.driver_request<Core, QpRequest>();
  const bool srd = request.qp_type == IBV_QPT_DRIVER && efa.type == EFA_QP_DRIVER_TYPE_SRD;
  if ((!srd && request.qp_type != IBV_QPT_UD) || efa.flags != 0) return EOPNOTSUPP;
  if (!context.pds.contains(request.pd_handle) || request.max_send_wr == 0) return EINVAL;
  const QueuePair::Shape shape{
      .srd = srd,
      .pd = request.pd_handle,
      .capacity = {request.max_send_wr, request.max_recv_wr, request.max_send_sge,
                   request.max_recv_sge, request.max_inline_data},
      .work_entry_bytes = efa.send_ring_bytes / request.max_send_wr,
      .receive_entries = static_cast<uint32_t>(efa.receive_ring_bytes / sizeof(ReceiveEntry)),
      .service_level = efa.service_level,
      .send_completions = Find(context.cqs, request.send_cq_handle),
      .receive_completions = Find(context.cqs, request.recv_cq_handle)};
  if (const int error = CheckShape(shape, context.device.node.profile())) return error;

  const uint32_t handle = ++context.last_handle;
  QueuePair& qp =
      context.qps.try_emplace(handle, context.device, context.memory, shape).first->second;
  if (!qp.Publish(context.memory)) {
    context.qps.erase(handle);
    return ENOMEM;
  }
  const uint64_t mailbox = qp.mailbox_pages().offset();
  return command.Reply(
      ib_uverbs_create_qp_resp{handle, qp.mailbox().qpn, request.max_send_wr, request.max_recv_wr,
                               request.max_send_sge, request.max_recv_sge, request.max_inline_data},
      efa_ibv_create_qp_resp{.rq_mmap_key = mailbox + offsetof(Mailbox, ring),
                             .rq_mmap_size = sizeof(Mailbox::ring),
                             .rq_db_mmap_key = mailbox + offsetof(Mailbox, doorbell),
                             .sq_db_mmap_key = qp.send_doorbell().offset(),
                             .llq_desc_mmap_key = qp.send_ring().offset()});
}

// The attributes of a transition, besides the state.
struct Transition {
  uint32_t required = 0;
  uint32_t optional = 0;
};

std::optional<Transition> FindTransition(ibv_qp_state from, ibv_qp_state to, bool rnr_retry) {
  constexpr uint32_t kInitial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  constexpr uint32_t kRunning = IBV_QP_CUR_STATE | IBV_QP_QKEY;
  const auto is = [&](ibv_qp_state a, ibv_qp_state b) { return from == a && to == b; };
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{};
  if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Transition{kInitial, 0};
  if (is(IBV_QPS_INIT, IBV_QPS_RTR)) return Transition{0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY};
  if (is(IBV_QPS_RTR, IBV_QPS_RTS)) {
    return Transition{IBV_QP_SQ_PSN, kRunning | (rnr_retry ? IBV_QP_RNR_RETRY : 0)};
  }
  if (is(IBV_QPS_RTS, IBV_QPS_RTS) || is(IBV_QPS_SQD, IBV_QPS_RTS)) return Transition{0, kRunning};
  if (is(IBV_QPS_RTS, IBV_QPS_SQD)) return Transition{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
  return std::nullopt;
}

int CheckModification(const QueuePair& qp, const ib_uverbs_modify_qp& request, ibv_qp_state to) {
  constexpr uint32_t kKnown = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY |
                              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN |
                              IBV_QP_RNR_RETRY;
  const auto has = [&](uint32_t attribute) { return (request.attr_mask & attribute) != 0; };
  if (has(IBV_QP_PORT) && request.port_num != 1) return EINVAL;
  if (has(IBV_QP_QKEY) && (request.qkey & kPrivilegedQkeyBit) != 0) return EPERM;
  if (has(~kKnown)) return EOPNOTSUPP;
  const bool rnr_retry = qp.shape().srd && qp.device().node.profile().rnr_retry;
  const std::optional<Transition> transition = FindTransition(qp.state(), to, rnr_retry);
  if (!transition || (request.attr_mask & transition->required) != transition->required ||
      has(~(IBV_QP_STATE | transition->required | transition->optional)) ||
      (has(IBV_QP_CUR_STATE) && request.cur_qp_state != qp.state()) ||
      (has(IBV_QP_RNR_RETRY) && request.rnr_retry > kRetryForEver)) {
    return EINVAL;
  }
  return has(IBV_QP_PKEY_INDEX) && request.pkey_index != 0 ? EOPNOTSUPP : 0;
}

}  // namespace

int CreateChannel(Context& context, const Command& command) {
  const std::shared_ptr<Channel> channel = Channel::Create();
  const int fd = channel != nullptr ? GiveDescriptor(channel->read_end(), channel) : -1;
  if (fd < 0) return EMFILE;
  context.channels[fd] = channel;
  return command.Reply(ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(fd)});
}

int CreateCq(Context& context, const Command& command) {
  return command.is_extended() ? CreateCqFrom<ib_uverbs_ex_create_cq>(context, command)
                               : CreateCqFrom<ib_uverbs_create_cq>(context, command);
}

int DestroyCq(Context& context, const Command& command) {
  const uint32_t handle = command.request<ib_uverbs_destroy_cq>().cq_handle;
  CompletionQueue* const cq = Find(context.cqs, handle);
  if (cq == nullptr) return EINVAL;
  for (const auto& [qp_handle, qp] : context.qps) {
    if (qp.shape().send_completions == cq || qp.shape().receive_completions == cq) return EBUSY;
  }
  const ib_uverbs_destroy_cq_resp reply{.comp_events_reported = cq->EndEvents()};
  context.cqs.erase(handle);
  return command.Reply(reply);
}

int CreateQp(Context& context, const Command& command) {
  return command.is_extended() ? CreateQpFrom<ib_uverbs_ex_create_qp>(context, command)
                               : CreateQpFrom<ib_uverbs_create_qp>(context, command);
}

int ModifyQp(Context& context, const Command& command) {
  const auto request = command.request<ib_uverbs_modify_qp>();
  QueuePair* const qp = Find(context.qps, request.qp_handle);
  if (qp == nullptr) return EINVAL;
  const auto has = [&](uint32_t attribute) { return (request.attr_mask & attribute) != 0; };
  const auto to = has(IBV_QP_STATE) ? static_cast<ibv_qp_state>(request.qp_state) : qp->state();
  if (const int error = CheckModification(*qp, request, to); error != 0) return error;
  if (has(IBV_QP_QKEY)) qp->mailbox().qkey = request.qkey;
  if (has(IBV_QP_SQ_PSN)) qp->send_psn = request.sq_psn;
  if (has(IBV_QP_RNR_RETRY)) qp->rnr_retry = request.rnr_retry;
  qp->Enter(to);
  return 0;
}

int QueryQp(Context& context, const Command& command) {
  constexpr uint32_t kKnown = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY |
                              IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY;
  const auto request = command.request<ib_uverbs_query_qp>();
  const QueuePair* const qp = Find(context.qps, request.qp_handle);
  if (qp == nullptr) return EINVAL;
  if ((request.attr_mask & ~kKnown) != 0) return EOPNOTSUPP;
  const ibv_qp_cap& capacity = qp->shape().capacity;
  ib_uverbs_query_qp_resp reply{.max_send_wr = capacity.max_send_wr,
                                .max_recv_wr = capacity.max_recv_wr,
                                .max_send_sge = capacity.max_send_sge,
                                .max_recv_sge = capacity.max_recv_sge,
                                .max_inline_data = capacity.max_inline_data,
                                .qkey = qp->mailbox().qkey,
                                .sq_psn = qp->send_psn,
                                .port_num = 1,
                                .rnr_retry = qp->rnr_retry};
  reply.qp_state = reply.cur_qp_state = qp->state();
  return command.Reply(reply);
}

int DestroyQp(Context& context, const Command& command) {
  if (context.qps.erase(command.request<ib_uverbs_destroy_qp>().qp_handle) == 0) return EINVAL;
  return command.Reply(ib_uverbs_destroy_qp_resp{});
}

}  // namespace weft::efa_model
