#include "tests/support/efa_model/queue_pair.h"

#include <unistd.h>

#include <cstring>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {

QueuePair::QueuePair(Device& device, DeviceMemory& memory, const Shape& shape)
    : device_(device),
      shape_(shape),
      usage_(device, kQps),
      low_latency_(device, kLowLatencyQps, shape.service_level == kLowLatencyServiceLevel ? 1 : 0),
      mailbox_pages_(memory, sizeof(Mailbox)),
      send_ring_(memory, size_t{shape.capacity.max_send_wr} * shape.work_entry_bytes),
      send_doorbell_(memory, sizeof(uint32_t)),
      receives_(device, mailbox(), *shape.receive_completions) {
  Mailbox& shared = mailbox();
  shared.id = device.node.network().NewId();
  shared.process = device.node.process_slot();
  shared.pd = shape.pd;
  shared.ring_mask = shape.receive_entries - 1;
  shared.srd = shape.srd;
  for (const Ah& ah : device.ahs) {
    if (ah.live && ah.pd == shape.pd) shared.has_ah_for[ah.destination] = true;
  }
  device.node.Add(*this);
}

QueuePair::~QueuePair() {
  mailbox().receiving = false;
  device_.node.wire().Abandon(*this);
  OwnerId mine = mailbox().id;
  device_.state().qps[mailbox().qpn].owner.compare_exchange_strong(mine, 0);
  device_.node.Remove(*this);
}

bool QueuePair::Publish(const DeviceMemory& memory) {
  for (uint32_t qpn = 0; qpn < device_.node.profile().max_qp; ++qpn) {
    QpPlace& place = device_.state().qps[qpn];
    if (!device_.node.network().Claim(place.owner, mailbox().id)) continue;
    mailbox().qpn = qpn;
    place.pid = getpid();
    place.fd = memory.fd();
    place.offset = mailbox_pages_.offset();
    return true;
  }
  return false;
}

void QueuePair::Enter(ibv_qp_state state) {
  if (state == IBV_QPS_ERR) return Fail(kFlushed);
  state_ = state;
  mailbox().receiving = state != IBV_QPS_RESET && state != IBV_QPS_INIT;
  if (state != IBV_QPS_RESET) return;
  device_.node.wire().Abandon(*this);
  receives_.Reset();
  send_doorbell_.As<std::atomic<uint32_t>>() = entries_taken_ = 0;
  rnr_retry = kRetryForEver;
}

void QueuePair::Fail(uint32_t first_error) {
  state_ = IBV_QPS_ERR;
  mailbox().receiving = false;
  device_.node.wire().Flush(*this, first_error);
  receives_.Flush();
}

bool QueuePair::Service() {
  const auto posted = static_cast<uint16_t>(send_doorbell_.As<std::atomic<uint32_t>>());
  std::vector<Request> requests;
  while (static_cast<uint16_t>(entries_taken_) != posted) requests.push_back(TakeEntry());
  const bool busy = receives_.Collect() || !requests.empty();
  device_.node.wire().Submit(*this, std::move(requests));
  if (mailbox().killed && mailbox().killed.exchange(false)) Fail(kQpFault);
  if (state_ == IBV_QPS_ERR) receives_.Flush();
  return busy;
}

Request QueuePair::TakeEntry() {
  const uint32_t depth = shape_.capacity.max_send_wr;
  const std::byte* const bytes =
      send_ring_.data() + entries_taken_ % depth * shape_.work_entry_bytes;
  const std::byte* const body = bytes + sizeof(WorkEntry);
  WorkEntry entry{};
  std::memcpy(&entry, bytes, sizeof entry);
  if (entry.phase() != entries_taken_++ / depth % 2) Abort("a doorbell rang for a stale entry");

  Request request{.qp = this,
                  .device = &device_,
                  .pd = shape_.pd,
                  .source_qpn = mailbox().qpn,
                  .srd = shape_.srd,
                  .rnr_retry = rnr_retry,
                  .id = entry.id,
                  .operation = entry.operation(),
                  .destination_qpn = entry.destination_qpn,
                  .qkey = entry.qkey};
  if (entry.has_immediate()) request.immediate = entry.immediate;
  const Ah* const ah = entry.ah < device_.ahs.size() ? &device_.ahs[entry.ah] : nullptr;
  if (ah != nullptr && ah->live && ah->pd == shape_.pd) {
    request.ah = ah;
    request.ah_generation = ah->generation;
    request.destination = ah->destination;
  }
  const auto span_at = [&](size_t index) {
    MemorySpan span;
    std::memcpy(&span, body + index * sizeof span, sizeof span);
    return span;
  };
  if (request.operation == Operation::kSend && entry.is_inline()) {
    request.inline_data.emplace(body, body + entry.count);
  } else if (request.operation == Operation::kSend) {
    for (size_t i = 0; i < entry.count; ++i) request.spans.push_back(span_at(i));
  } else if (entry.is_inline()) {
    request.outcome = kUnsupportedOperation;
  } else {
    request.remote = span_at(0);
    request.spans = {span_at(1)};
  }
  return request;
}

}  // namespace weft::efa_model
