#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {

ReceiveQueue::ReceiveQueue(Qp& qp) : qp_(qp), free_packets_(qp.mailbox->depth) {
  std::iota(free_packets_.rbegin(), free_packets_.rend(), 0);
}

bool ReceiveQueue::Post(const ibv_recv_wr& request) {
  if (free_packets_.empty()) return false;
  Receive receive{
      request.wr_id, {request.sg_list, request.sg_list + request.num_sge}, free_packets_.back()};
  free_packets_.pop_back();
  uint32_t capacity = 0;
  for (const ibv_sge& sge : receive.sges) capacity += std::min<uint32_t>(sge.length, UINT16_MAX);
  Mailbox& mailbox = *qp_.mailbox;
  mailbox.ring[mailbox.posted % mailbox.depth] = Mailbox::Receive{receive.packet, capacity};
  ++mailbox.posted;
  waiting_.push_back(std::move(receive));
  return true;
}

void ReceiveQueue::Collect() {
  Mailbox& mailbox = *qp_.mailbox;
  NoteTaken(mailbox.taken);
  if (arriving_.empty()) return;
  Node& node = qp_.owner.node;
  if (node.profile().reorder_us > 0) std::ranges::shuffle(arriving_, node.random());
  std::erase_if(arriving_, [&](const Receive& receive) {
    if (!mailbox.packet(receive.packet).arrived.exchange(false)) return false;
    if (!receive.discarded) Complete(receive);
    free_packets_.push_back(receive.packet);
    return true;
  });
}

void ReceiveQueue::Flush() {
  Mailbox& mailbox = *qp_.mailbox;
  NoteTaken(mailbox.taken.exchange(mailbox.posted));
  for (const Receive& receive : waiting_) {
    free_packets_.push_back(receive.packet);
    if (receive.discarded) continue;
    Of(qp_.qp_base.recv_cq)
        .Push({.wr_id = receive.wr_id,
               .vendor_error = kFlushed,
               .opcode = IBV_WC_RECV,
               .qpn = qp_.qp_base.qp_num});
  }
  waiting_.clear();
  seen_taken_ = mailbox.posted;
}

void ReceiveQueue::Discard() {
  for (Receive& receive : waiting_) receive.discarded = true;
  for (Receive& receive : arriving_) receive.discarded = true;
  Flush();
  Collect();
}

void ReceiveQueue::NoteTaken(uint64_t taken) {
  for (; seen_taken_ < taken; ++seen_taken_) {
    arriving_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
}

void ReceiveQueue::Complete(const Receive& receive) {
  const Packet& packet = qp_.mailbox->packet(receive.packet);
  Completion completion{.wr_id = receive.wr_id,
                        .vendor_error = packet.from_write ? kOk : Scatter(receive, packet),
                        .opcode = packet.from_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                        .qpn = qp_.qp_base.qp_num,
                        .length = packet.length + (qp_.mailbox->srd ? 0 : kGrhBytes),
                        .source_qpn = packet.source_qpn,
                        .source_device = packet.source_device};
  if (packet.has_immediate) completion.immediate = packet.immediate;
  // Devices have been seen not to recognise a sender for which they have an AH.
  if (!qp_.owner.node.OneIn(16)) {
    completion.ah = qp_.owner.device.FindAh(Of(qp_.qp_base.pd), packet.source_device);
  }
  Of(qp_.qp_base.recv_cq).Push(completion);
  if (completion.vendor_error != kOk && qp_.owner.node.profile().local_errors_kill) {
    qp_.mailbox->killed = true;
  }
}

uint32_t ReceiveQueue::Scatter(const Receive& receive, const Packet& packet) {
  std::span<const std::byte> rest(packet.payload.data(), packet.length);
  size_t prefix = qp_.mailbox->srd ? 0 : kGrhBytes;
  for (const ibv_sge& sge : receive.sges) {
    const auto range =
        Resolve(qp_.owner.node.process(), qp_.mailbox->pd, sge, IBV_ACCESS_LOCAL_WRITE);
    if (!range) return kBadLocalKey;
    const size_t junk = std::min<size_t>(prefix, sge.length);
    const size_t size = std::min<size_t>(rest.size(), sge.length - junk);
    std::memset(AsPointer(range->address), 0xa5, junk);
    std::memcpy(AsPointer(range->address + junk), rest.data(), size);
    prefix -= junk;
    rest = rest.subspan(size);
  }
  return kOk;
}

}  // namespace weft::efa_model
