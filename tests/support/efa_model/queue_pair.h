// A QP's state, and its send queue, whose entries it hands to the wire.
#pragma once

#include <infiniband/verbs.h>

#include "tests/support/efa_model/receive_queue.h"
#include "tests/support/efa_model/request.h"

namespace weft::efa_model {

class QueuePair {
 public:
  struct Shape {
    bool srd = true;
    uint32_t pd = 0;
    ibv_qp_cap capacity{};
    uint32_t work_entry_bytes = 0;
    uint32_t receive_entries = 0;
    uint8_t service_level = 0;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
  };

  QueuePair(Device& device, DeviceMemory& memory, const Shape& shape);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  // Takes the lowest free number, by which others then find it. False if there is none.
  bool Publish(const DeviceMemory& memory);

  const Shape& shape() const { return shape_; }
  Device& device() const { return device_; }
  Mailbox& mailbox() const { return mailbox_pages_.As<Mailbox>(); }
  const Pages& mailbox_pages() const { return mailbox_pages_; }
  const Pages& send_ring() const { return send_ring_; }
  const Pages& send_doorbell() const { return send_doorbell_; }
  ibv_qp_state state() const { return state_; }

  void Enter(ibv_qp_state state);
  // What the device does at a fault. `first_error` goes to one outstanding request.
  void Fail(uint32_t first_error);
  // Takes what was posted, collects packets and acts on an injected fault. False if all was quiet.
  bool Service();

  uint8_t rnr_retry = kRetryForEver;
  uint32_t send_psn = 0;

 private:
  Request TakeEntry();

  Device& device_;
  const Shape shape_;
  const Usage usage_;
  const Usage low_latency_;
  const Pages mailbox_pages_;
  const Pages send_ring_;
  const Pages send_doorbell_;
  ReceiveQueue receives_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  uint64_t entries_taken_ = 0;
};

}  // namespace weft::efa_model
