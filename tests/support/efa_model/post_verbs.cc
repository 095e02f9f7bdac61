// Posting: ibv_post_recv, ibv_post_send, and the ibv_wr_* builders.

#include <span>
#include <utility>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

// The builders below add to qp.batch, and do nothing once qp.batch_error is set.

void OpenBatch(Qp& qp) {
  const std::thread::id self = std::this_thread::get_id();
  if (qp.batch_thread == self) Abort("posting inside an open batch deadlocks");
  if (qp.batch_thread != std::thread::id()) Abort("two threads post to one QP: not modelled");
  qp.batch_thread = self;
  qp.batch_error = 0;
}

void RequireBatch(const Qp& qp) {
  if (qp.batch_thread != std::this_thread::get_id()) Abort("ibv_wr_start was not called");
}

void RequireAddress(const Qp& qp) {
  if (qp.batch_error == 0 && !qp.batch.empty() && qp.batch.back().ah == nullptr) {
    Abort("a request without ibv_wr_set_ud_addr would go to AH 0, QPN 0");
  }
}

std::vector<Request> CloseBatch(Qp& qp) {
  RequireBatch(qp);
  qp.batch_thread = {};
  return std::exchange(qp.batch, {});
}

void Begin(Qp& qp, uint64_t wr_id, unsigned flags, Request request) {
  RequireBatch(qp);
  RequireAddress(qp);
  if (qp.batch_error != 0) return;
  if ((qp.qp_base.state != IBV_QPS_RTS && qp.qp_base.state != IBV_QPS_SQD) ||
      ((flags & IBV_SEND_SIGNALED) == 0 && !qp.signal_all) ||
      (flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE)) != 0) {
    qp.batch_error = EINVAL;
  } else if (qp.sends_outstanding + std::ssize(qp.batch) >= qp.capacity.max_send_wr) {
    qp.batch_error = ENOMEM;
  } else {
    request.qp = &qp;
    request.device = &qp.owner.device;
    request.pd = qp.mailbox->pd;
    request.source_qpn = qp.qp_base.qp_num;
    request.srd = qp.mailbox->srd;
    request.rnr_retry = qp.rnr_retry;
    request.wr_id = wr_id;
    qp.batch.push_back(std::move(request));
  }
}

// The request that a setter applies to, or null after an error.
Request* Building(Qp& qp) {
  RequireBatch(qp);
  if (qp.batch_error != 0) return nullptr;
  if (qp.batch.empty()) Abort("a setter was called before its builder");
  return &qp.batch.back();
}

Request* AwaitingData(Qp& qp) {
  Request* request = Building(qp);
  if (request != nullptr && (request->inline_data || !request->sges.empty())) {
    Abort("a second data setter was called before its builder");
  }
  return request;
}

void SetSges(Qp& qp, std::span<const ibv_sge> sges) {
  Request* request = AwaitingData(qp);
  if (request == nullptr) return;
  const bool send = request->operation == Operation::kSend;
  if (send ? sges.size() > qp.capacity.max_send_sge : sges.size() != 1) {
    qp.batch_error = EINVAL;
  } else {
    request->sges.assign(sges.begin(), sges.end());
  }
}

void SetInline(Qp& qp, std::span<const ibv_data_buf> buffers) {
  Request* request = AwaitingData(qp);
  if (request == nullptr) return;
  if (request->operation != Operation::kSend) Abort("inline data overwrites an RDMA address");
  std::vector<std::byte> data;
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > qp.capacity.max_inline_data - data.size()) {
      qp.batch_error = EINVAL;
      return;
    }
    const auto* bytes = static_cast<const std::byte*>(buffer.addr);
    data.insert(data.end(), bytes, bytes + buffer.length);
  }
  request->inline_data = std::move(data);
}

void SetAddress(Qp& qp, ibv_ah* handle, uint32_t qpn, uint32_t qkey) {
  Request* request = Building(qp);
  if (request == nullptr) return;
  if (handle == nullptr) Abort("a request has a null AH");
  if (qpn > UINT16_MAX) Abort("a QPN above 65535 would be truncated");
  const Ah& ah = *static_cast<Ah*>(handle);
  request->ah = &ah;
  request->ah_was_valid = ah.live && ah.pd == qp.qp_base.pd;
  request->ah_generation = ah.generation;
  request->destination = ah.destination;
  request->destination_qpn = qpn;
  request->qkey = qkey;
}

int AddLegacySend(Qp& qp, const ibv_send_wr& wr) {
  if ((wr.opcode != IBV_WR_SEND && wr.opcode != IBV_WR_SEND_WITH_IMM) || wr.num_sge < 0) {
    return EINVAL;
  }
  Request request;
  if (wr.opcode == IBV_WR_SEND_WITH_IMM) request.immediate = wr.imm_data;
  Begin(qp, wr.wr_id, wr.send_flags, std::move(request));
  if (qp.batch_error != 0) return qp.batch_error;
  const std::span<const ibv_sge> sges(wr.sg_list, wr.num_sge);
  if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
    std::vector<ibv_data_buf> buffers;
    for (const ibv_sge& sge : sges) buffers.push_back({AsPointer(sge.addr), sge.length});
    SetInline(qp, buffers);
  } else {
    SetSges(qp, sges);
  }
  SetAddress(qp, wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey);
  if (qp.batch_error != 0) qp.batch.pop_back();
  return qp.batch_error;
}

int PostSend(ibv_qp* handle, ibv_send_wr* wr, ibv_send_wr** bad) {
  Qp& qp = Of(handle);
  const auto lock = qp.owner.node.Lock();
  OpenBatch(qp);
  int error = 0;
  while (wr != nullptr && (error = AddLegacySend(qp, *wr)) == 0) wr = wr->next;
  if (error != 0) *bad = wr;
  qp.owner.node.wire().Submit(qp, CloseBatch(qp));
  return error;
}

int AddReceive(Qp& qp, const ibv_recv_wr& wr) {
  if (qp.qp_base.state == IBV_QPS_RESET || qp.qp_base.state == IBV_QPS_ERR ||
      static_cast<uint32_t>(wr.num_sge) > qp.capacity.max_recv_sge) {
    return EINVAL;
  }
  if (wr.num_sge == 0) Abort("a receive with no SGE leaks its slot");
  for (const ibv_sge& sge : std::span(wr.sg_list, wr.num_sge)) {
    if (sge.length > UINT16_MAX && !qp.owner.node.profile().current) {
      Abort("the length of a receive SGE of 64 KiB or more wraps around");
    }
  }
  if (qp.receives_outstanding >= qp.capacity.max_recv_wr || !qp.receives.Post(wr)) return ENOMEM;
  ++qp.receives_outstanding;
  return 0;
}

int PostReceive(ibv_qp* handle, ibv_recv_wr* wr, ibv_recv_wr** bad) {
  Qp& qp = Of(handle);
  const auto lock = qp.owner.node.Lock();
  int error = 0;
  while (wr != nullptr && (error = AddReceive(qp, *wr)) == 0) wr = wr->next;
  if (error != 0) *bad = wr;
  if (qp.device_state == IBV_QPS_ERR) qp.receives.Flush();
  return error;
}

// Calls `function` with the QP and the arguments, under the node's lock.
template <typename Function, typename... Arguments>
auto Locked(Function function, ibv_qp_ex* qp, Arguments&&... arguments) {
  const auto lock = Of(qp).owner.node.Lock();
  return function(Of(qp), std::forward<Arguments>(arguments)...);
}

void Build(ibv_qp_ex* qp, Operation operation, std::optional<uint32_t> immediate, uint32_t rkey = 0,
           uint64_t address = 0) {
  Locked(
      Begin, qp, qp->wr_id, qp->wr_flags,
      Request{
          .operation = operation, .immediate = immediate, .rkey = rkey, .remote_address = address});
}

int CompleteBatch(Qp& qp) {
  RequireAddress(qp);
  std::vector<Request> requests = CloseBatch(qp);
  if (qp.batch_error == 0) qp.owner.node.wire().Submit(qp, std::move(requests));
  return qp.batch_error;
}

// Where the real library leaves a null pointer, the model says what is wrong.
template <typename... Arguments>
void OfferOperation(void (*&field)(Arguments...), bool wanted,
                    std::type_identity_t<void (*)(Arguments...)> builder = nullptr) {
  field = [](Arguments...) { Abort("a builder was called that send_ops_flags did not name"); };
  if (wanted) field = builder;
}

void InstallSetters(Qp& qp) {
  qp.wr_set_ud_addr = [](ibv_qp_ex* self, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    Locked(SetAddress, self, ah, qpn, qkey);
  };
  qp.wr_set_sge_list = [](ibv_qp_ex* self, size_t count, const ibv_sge* sges) {
    Locked(SetSges, self, std::span(sges, count));
  };
  qp.wr_set_sge = [](ibv_qp_ex* self, uint32_t lkey, uint64_t address, uint32_t length) {
    Locked(SetSges, self, std::array{ibv_sge{address, length, lkey}});
  };
  qp.wr_set_inline_data_list = [](ibv_qp_ex* self, size_t count, const ibv_data_buf* buffers) {
    Locked(SetInline, self, std::span(buffers, count));
  };
  qp.wr_set_inline_data = [](ibv_qp_ex* self, void* address, size_t length) {
    Locked(SetInline, self, std::array{ibv_data_buf{address, length}});
  };
}

}  // namespace

void InstallPostOperations(Context& context) {
  context.context.ops.post_send = PostSend;
  context.context.ops.post_recv = PostReceive;
}

void InstallBuilders(Qp& qp, uint64_t send_ops_flags) {
  const auto has = [&](uint64_t flag) { return (send_ops_flags & flag) != 0; };
  qp.wr_start = [](ibv_qp_ex* self) { Locked(OpenBatch, self); };
  qp.wr_complete = [](ibv_qp_ex* self) { return Locked(CompleteBatch, self); };
  qp.wr_abort = [](ibv_qp_ex* self) { Locked(CloseBatch, self); };
  OfferOperation(qp.wr_send, has(IBV_QP_EX_WITH_SEND),
                 [](ibv_qp_ex* self) { Build(self, Operation::kSend, std::nullopt); });
  OfferOperation(
      qp.wr_send_imm, has(IBV_QP_EX_WITH_SEND_WITH_IMM),
      [](ibv_qp_ex* self, __be32 immediate) { Build(self, Operation::kSend, immediate); });
  OfferOperation(qp.wr_rdma_read, has(IBV_QP_EX_WITH_RDMA_READ),
                 [](ibv_qp_ex* self, uint32_t rkey, uint64_t address) {
                   Build(self, Operation::kRead, std::nullopt, rkey, address);
                 });
  OfferOperation(qp.wr_rdma_write, has(IBV_QP_EX_WITH_RDMA_WRITE),
                 [](ibv_qp_ex* self, uint32_t rkey, uint64_t address) {
                   Build(self, Operation::kWrite, std::nullopt, rkey, address);
                 });
  OfferOperation(qp.wr_rdma_write_imm, has(IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM),
                 [](ibv_qp_ex* self, uint32_t rkey, uint64_t address, __be32 immediate) {
                   Build(self, Operation::kWrite, immediate, rkey, address);
                 });
  OfferOperation(qp.wr_atomic_cmp_swp, false);
  OfferOperation(qp.wr_atomic_fetch_add, false);
  OfferOperation(qp.wr_atomic_write, false);
  OfferOperation(qp.wr_bind_mw, false);
  OfferOperation(qp.wr_local_inv, false);
  OfferOperation(qp.wr_send_inv, false);
  OfferOperation(qp.wr_send_tso, false);
  OfferOperation(qp.wr_set_xrc_srqn, false);
  InstallSetters(qp);
}

}  // namespace weft::efa_model
