// Creating queue pairs, and moving them between states.

#include <algorithm>
#include <bit>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

constexpr uint32_t kPrivilegedQkeyBit = 1U << 31;

uint64_t SupportedOperations(const Profile& profile, bool srd) {
  uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  if (srd && profile.read) operations |= IBV_QP_EX_WITH_RDMA_READ;
  if (srd && profile.write && profile.current) {
    operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  }
  return operations;
}

int CheckCreation(const Profile& profile, const ibv_qp_init_attr_ex& attributes) {
  const bool srd = attributes.qp_type == IBV_QPT_DRIVER;
  if ((attributes.comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) != 0) {
    return EOPNOTSUPP;
  }
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attributes.pd == nullptr) return EINVAL;
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 &&
      (attributes.send_ops_flags & ~SupportedOperations(profile, srd)) != 0) {
    return EOPNOTSUPP;
  }
  if (attributes.send_cq == nullptr || attributes.recv_cq == nullptr || attributes.srq != nullptr) {
    return EINVAL;
  }
  const ibv_qp_cap& cap = attributes.cap;
  const uint64_t descriptors = uint64_t{cap.max_recv_wr} * (profile.current ? cap.max_recv_sge : 1);
  if (cap.max_send_wr > kMaxSendDepth || descriptors > kMaxReceiveDepth ||
      cap.max_send_sge > kMaxSendSges || cap.max_recv_sge > kMaxReceiveSges ||
      cap.max_inline_data > kMaxInlineBytes) {
    return EINVAL;
  }
  if (cap.max_recv_sge == 0) Abort("max_recv_sge = 0 makes libefa divide by zero");
  return 0;
}

ibv_qp* CreateQp(ibv_context* context, ibv_qp_init_attr_ex& attributes) {
  Context& owner = Of(context);
  Node& node = owner.node;
  if (!owner.device.efa) return Refuse(EOPNOTSUPP);
  if (const int error = CheckCreation(node.profile(), attributes); error != 0) return Refuse(error);
  if (attributes.pd->context != context || attributes.send_cq->context != context ||
      attributes.recv_cq->context != context) {
    return Refuse(EINVAL);
  }
  attributes.cap.max_send_wr = std::bit_ceil(std::max(attributes.cap.max_send_wr, kMinSendDepth));
  attributes.cap.max_recv_wr = std::bit_ceil(attributes.cap.max_recv_wr);

  const auto lock = node.Lock();
  auto qp = std::make_unique<Qp>(owner, attributes, node.network().NewId());
  auto& numbers = node.network().device(owner.device.number).qps;
  for (uint32_t qpn = 0; qpn < node.profile().max_qp; ++qpn) {
    if (!node.network().Claim(numbers[qpn], qp->id)) continue;
    qp->qp_base.qp_num = qpn;
    return &(owner.qps[qpn] = std::move(qp))->qp_base;
  }
  qp.reset();
  return Refuse(ENOMEM);
}

ibv_qp* CreateBasicQp(ibv_pd* pd, ibv_qp_init_attr& basic) {
  ibv_qp_init_attr_ex attributes{basic.qp_context, basic.send_cq,       basic.recv_cq,
                                 basic.srq,        basic.cap,           basic.qp_type,
                                 basic.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = CreateQp(pd->context, attributes);
  basic.cap = attributes.cap;
  return qp;
}

// The attributes of a transition, besides the state.
struct Transition {
  int required = 0;
  int optional = 0;
};

std::optional<Transition> FindTransition(ibv_qp_state from, ibv_qp_state to, bool rnr_retry) {
  constexpr int kInitial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  constexpr int kRunning = IBV_QP_CUR_STATE | IBV_QP_QKEY;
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

int CheckModification(const Qp& qp, const ibv_qp_attr& attributes, int mask, ibv_qp_state to) {
  constexpr int kKnown = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY |
                         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN |
                         IBV_QP_RNR_RETRY;
  const auto has = [&](int attribute) { return (mask & attribute) != 0; };
  if (has(IBV_QP_QKEY) && (attributes.qkey & kPrivilegedQkeyBit) != 0) return EPERM;
  if (has(~kKnown)) return EOPNOTSUPP;
  const bool rnr_retry = qp.mailbox->srd && qp.owner.node.profile().rnr_retry;
  const std::optional<Transition> transition = FindTransition(qp.device_state, to, rnr_retry);
  if (!transition || (mask & transition->required) != transition->required ||
      has(~(IBV_QP_STATE | transition->required | transition->optional)) ||
      (has(IBV_QP_CUR_STATE) && attributes.cur_qp_state != qp.device_state) ||
      (has(IBV_QP_RNR_RETRY) && attributes.rnr_retry > kRetryForEver)) {
    return EINVAL;
  }
  if ((has(IBV_QP_PORT) && attributes.port_num != 1) ||
      (has(IBV_QP_PKEY_INDEX) && attributes.pkey_index != 0)) {
    return EOPNOTSUPP;
  }
  return 0;
}

void EnterState(Qp& qp, ibv_qp_state state) {
  qp.qp_base.state = state;
  if (state == IBV_QPS_ERR) return qp.Fail(kFlushed);
  qp.device_state = state;
  qp.mailbox->receiving = state != IBV_QPS_RESET && state != IBV_QPS_INIT;
  if (state != IBV_QPS_RESET) return;
  qp.owner.node.wire().Abandon(qp);
  qp.receives.Discard();
  qp.sends_outstanding = qp.receives_outstanding = 0;
  qp.rnr_retry = kRetryForEver;
}

}  // namespace

void InstallQpOperations(Context& context) {
  context.create_qp_ex = [](ibv_context* self, ibv_qp_init_attr_ex* attributes) {
    return attributes->qp_type == IBV_QPT_UD ? CreateQp(self, *attributes) : Refuse(EOPNOTSUPP);
  };
}

Qp::Qp(Context& context, const ibv_qp_init_attr_ex& attributes, OwnerId mailbox_id)
    : ibv_qp_ex{{&context.context, attributes.qp_context, attributes.pd, attributes.send_cq,
                 attributes.recv_cq}},
      owner(context),
      usage(context.device, kQps),
      id(mailbox_id),
      mailbox(context.node.network().CreateMailbox(id, attributes.cap.max_recv_wr)),
      capacity(attributes.cap),
      signal_all(attributes.sq_sig_all != 0),
      extended((attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0),
      receives(*this) {
  qp_base.qp_type = attributes.qp_type;
  mailbox->process = owner.node.process_slot();
  mailbox->pd = attributes.pd->handle;
  mailbox->srd = attributes.qp_type == IBV_QPT_DRIVER;
  mailbox->armed = Of(attributes.recv_cq).armed;
  for (const Ah& ah : owner.device.ahs) {
    if (ah.live && ah.pd == attributes.pd) mailbox->has_ah_for[ah.destination] = true;
  }
  InstallBuilders(*this, extended ? attributes.send_ops_flags : 0);
  Of(attributes.send_cq).qps.push_back(this);
  if (attributes.recv_cq != attributes.send_cq) Of(attributes.recv_cq).qps.push_back(this);
  owner.node.Add(*this);
}

Qp::~Qp() {
  Network& network = owner.node.network();
  mailbox->receiving = false;
  receives.Collect();
  owner.node.wire().Abandon(*this);
  OwnerId mine = id;
  network.device(owner.device.number).qps[qp_base.qp_num].compare_exchange_strong(mine, 0);
  network.RemoveMailbox(id);
  std::erase(Of(qp_base.send_cq).qps, this);
  std::erase(Of(qp_base.recv_cq).qps, this);
  owner.node.Remove(*this);
}

void Qp::Fail(uint32_t first_error) {
  device_state = IBV_QPS_ERR;
  mailbox->receiving = false;
  owner.node.wire().Flush(*this, first_error);
  receives.Flush();
}

void Qp::Service() {
  receives.Collect();
  if (mailbox->killed && mailbox->killed.exchange(false)) Fail(kQpFault);
}

#pragma GCC visibility push(default)
extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return attributes->qp_type == IBV_QPT_UD ? CreateBasicQp(pd, *attributes) : Refuse(EOPNOTSUPP);
}

ibv_qp* efadv_create_driver_qp(ibv_pd* pd, ibv_qp_init_attr* attributes, uint32_t driver_type) {
  if (attributes->qp_type != IBV_QPT_DRIVER) return Refuse(EINVAL);
  if (driver_type != EFADV_QP_DRIVER_TYPE_SRD) return Refuse(EOPNOTSUPP);
  return CreateBasicQp(pd, *attributes);
}

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                           efadv_qp_init_attr* efa, uint32_t size) {
  constexpr size_t kKnown = offsetof(efadv_qp_init_attr, driver_qp_type) + sizeof(uint32_t);
  if (!Of(context).device.efa) return Refuse(EOPNOTSUPP);
  if (attributes->qp_type != IBV_QPT_DRIVER || size < kKnown || efa->comp_mask != 0) {
    return Refuse(EINVAL);
  }
  // Later libraries keep flags in the reserved bytes, for features that no profile has.
  if (!TailIsZero(efa, kKnown, size)) {
    return Refuse(Of(context).node.profile().current ? EOPNOTSUPP : EINVAL);
  }
  if (efa->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD) return Refuse(EOPNOTSUPP);
  return CreateQp(context, *attributes);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Of(qp).extended ? &Of(qp) : nullptr; }

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  Qp& qp = Of(handle);
  const auto lock = qp.owner.node.Lock();
  qp.Service();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attributes->qp_state : qp.device_state;
  if (const int error = CheckModification(qp, *attributes, mask, to); error != 0) {
    return errno = error;
  }
  if ((mask & IBV_QP_QKEY) != 0) qp.mailbox->qkey = attributes->qkey;
  if ((mask & IBV_QP_SQ_PSN) != 0) qp.send_psn = attributes->sq_psn;
  if ((mask & IBV_QP_RNR_RETRY) != 0) qp.rnr_retry = attributes->rnr_retry;
  EnterState(qp, to);
  return 0;
}

int ibv_query_qp(ibv_qp* handle, ibv_qp_attr* out, int mask, ibv_qp_init_attr* initial) {
  constexpr int kKnown = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY |
                         IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY;
  if ((mask & ~kKnown) != 0) return EOPNOTSUPP;
  Qp& qp = Of(handle);
  const auto lock = qp.owner.node.Lock();
  qp.Service();
  *out = {};
  out->qp_state = out->cur_qp_state = qp.device_state;
  out->qkey = qp.mailbox->qkey;
  out->sq_psn = qp.send_psn;
  out->cap = qp.capacity;
  out->port_num = 1;
  out->rnr_retry = qp.rnr_retry;
  *initial = {handle->qp_context, handle->send_cq, handle->recv_cq,      nullptr,
              qp.capacity,        handle->qp_type, qp.signal_all ? 1 : 0};
  if ((mask & IBV_QP_STATE) != 0) handle->state = qp.device_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  Context& owner = Of(qp->context);
  const auto lock = owner.node.Lock();
  const uint32_t qpn = qp->qp_num;
  owner.qps.erase(qpn);
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace weft::efa_model
