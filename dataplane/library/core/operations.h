// What all kinds of operation have in common: how one begins, waits its turn and ends, where it
// reports, and the table of peers that it names.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/library/buffers,
// dataplane/library/channel, dataplane/library/mover, dataplane/library/wait.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/pool.h"
#include "dataplane/library/core/bindings.h"
#include "dataplane/library/core/endpoint_settings.h"
#include "dataplane/library/core/op.h"
#include "dataplane/library/core/peer_state.h"

namespace weft {

// An endpoint's unfinished operations, and the places that they take in its two queues.
class Operations {
 public:
  explicit Operations(const EndpointSettings& settings);

  // Makes an operation that names no peer. Any but a receive or a served one takes a place in the
  // send queue, until Endings gives that back.
  [[gnu::always_inline]] Op& New(Operation operation, uint64_t context) {
    Op& op = pool_.Acquire();
    op.peer = kAnyPeer;
    op.tag = op.ignore = op.payload.size = 0;
    op.context = context;
    op.payload.data = nullptr;
    op.serial = NextSerial();
    op.operation = operation;
    op.Restart();
    op.tagged = op.report = op.plain = op.multi = false;
    if (op.outbound()) ++unfinished_sends_;
    return op;
  }
  // Frees an operation whose parts are clear.
  void Release(Op& op) { pool_.Release(op); }
  uint64_t NextSerial() { return ++last_serial_; }

  // Null for an id that is stale or made up.
  Op* Find(uint64_t id) const { return pool_.Find(id); }
  bool empty() const { return pool_.in_use() == 0; }
  // `visit` may make and end operations.
  template <typename Visit>
  void ForEach(Visit visit) const {
    pool_.ForEach(visit);
  }

  uint32_t unfinished_sends() const { return unfinished_sends_; }
  uint32_t unfinished_receives() const { return unfinished_receives_; }
  void TakeReceivePlace() { ++unfinished_receives_; }
  void FreeReceivePlaces(uint32_t count) { unfinished_receives_ -= count; }
  void FreeSendPlace() { --unfinished_sends_; }

  // An entry in the endpoint's own queue keeps its operation's place until it is polled.
  bool HasSendRoom(const Bindings& bindings, const Binding& binding, bool report,
                   uint32_t unfinished_at_target) const {
    // A peer that has stopped polling can fill the queue, so each of the others keeps a few places.
    constexpr uint32_t kPlacesKept = 16;
    if (binding.Refuses(report)) return false;
    const uint32_t unpolled = report ? bindings.own_queue().outbound() : 0;
    return unfinished_sends_ + unpolled < send_places_ ||
           unfinished_at_target + unpolled < std::min(kPlacesKept, send_places_);
  }
  bool HasReceiveRoom(const Bindings& bindings, bool report, uint32_t places) const {
    const size_t unpolled = bindings.own_queue().size() - bindings.own_queue().outbound();
    return unfinished_receives_ + unpolled < places &&
           !bindings.Of(Operation::kReceive).Refuses(report);
  }
  // Names the queue that has no room for such an operation.
  const Status& WhyFull(const Bindings& bindings, Operation operation, bool report) const;

 private:
  uint32_t unfinished_sends_ = 0;
  uint32_t unfinished_receives_ = 0;
  const uint32_t send_places_;
  uint64_t last_serial_ = 0;
  Pool<Op> pool_;
  // These are made once, because a busy program meets them often.
  const Status send_queue_full_;
  const Status receive_queue_full_;
  const Status completion_queue_full_;
};

// Directs an operation that has no peer yet at `peer`.
inline void Direct(Op& op, PeerState& peer) {
  op.peer = peer.handle;
  ++peer.UnfinishedLike(op);
}

}  // namespace weft
