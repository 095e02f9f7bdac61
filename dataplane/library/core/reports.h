#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "dataplane/formats/endpoint_counters.h"
#include "dataplane/library/core/bindings.h"
#include "dataplane/library/core/op.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/wait/chores.h"

namespace weft {

// Tells the program and the metrics what has happened: by entries, counters, events and statistics.
class Reports {
 public:
  Reports(const EndpointSettings& settings, const CloseState& close_state, const Bindings& bindings,
          Peers& peers, Chores& chores, EndpointCounters& statistics)
      : statistics_(statistics),
        endpoint_id_(settings.id),
        peers_(peers),
        bindings_(bindings),
        close_state_(close_state),
        chores_(chores) {}

  // Fills in all of an entry but its sizes. The peer must be identified, or null.
  void StartEntry(Completion& entry, Operation operation, uint64_t context, const PeerState* peer,
                  bool tagged, bool has_data) const;
  // Appends an entry, and starts it.
  [[gnu::always_inline]] Completion& NewEntry(Queue& queue, Operation operation, uint64_t context,
                                              PeerState* peer, bool tagged = false,
                                              bool has_data = false) {
    if (peer != nullptr) peers_.Identify(*peer);
    Completion& entry = queue.Append(operation);
    StartEntry(entry, operation, context, peer, tagged, has_data);
    return entry;
  }
  // `released` says that a multi-receive's buffer is the program's again.
  void AddEntry(Queue& queue, const Op& op, PeerState* peer, bool released);
  // Reports the end of one of the program's operations in every way that is bound.
  void ReportEnd(Op& op, PeerState* peer, bool released);
  // Does nothing without an event queue, or while the endpoint closes.
  void Emit(Event event, PeerState* peer);

  // Counts a success. `counter` may be null.
  [[gnu::always_inline]] void Count(Counter* counter, Transport transport, Operation operation,
                                    uint64_t bytes) {
    CountTraffic(transport, operation, 1, bytes);
    if (counter != nullptr) Advance(*counter);
  }
  [[gnu::always_inline]] void CountTraffic(Transport transport, Operation operation,
                                           uint64_t operations, uint64_t bytes) {
    const size_t slot = static_cast<size_t>(transport) % EndpointCounters::kTransportSlots;
    EndpointCounters::Traffic& traffic = statistics_.traffic[slot][static_cast<size_t>(operation)];
    traffic.operations.Add(operations);
    traffic.bytes.Add(bytes);
  }
  void CountError(const Status& status);
  // Counts the refusal of a call, and returns it.
  [[gnu::cold]] Status Refuse(Status status);
  EndpointCounters& statistics() const { return statistics_; }

  // Adds one. If that triggers operations, starting them is left as a chore.
  [[gnu::noinline]] void Advance(Counter& counter);
  void FireDueCounters();

 private:
  void FireSoon(Counter& counter);
  void CountLatency(const Op& op);

  EndpointCounters& statistics_;
  const uint32_t endpoint_id_;
  Peers& peers_;
  const Bindings& bindings_;
  const CloseState& close_state_;
  Chores& chores_;
  std::vector<std::shared_ptr<Counter>> due_counters_;
};

[[gnu::always_inline]] inline void Reports::StartEntry(Completion& entry, Operation operation,
                                                       uint64_t context, const PeerState* peer,
                                                       bool tagged, bool has_data) const {
  entry.context = context;
  entry.peer = peer != nullptr ? peer->shown : kAnyPeer;
  entry.user_id = peer != nullptr ? peer->user_id : kNoUserId;
  entry.tag = entry.data = 0;
  entry.buffer = nullptr;
  // The last five fields go in one store, or the program's wide load would wait for narrow ones.
  static_assert(offsetof(Completion, operation) == offsetof(Completion, endpoint) + 4 &&
                offsetof(Completion, tagged) == offsetof(Completion, endpoint) + 5 &&
                offsetof(Completion, has_data) == offsetof(Completion, endpoint) + 6 &&
                offsetof(Completion, released) == offsetof(Completion, endpoint) + 7);
  const uint64_t last_word = endpoint_id_ | uint64_t{static_cast<uint8_t>(operation)} << 32 |
                             uint64_t{tagged} << 40 | uint64_t{has_data} << 48;
  std::memcpy(reinterpret_cast<std::byte*>(&entry) + offsetof(Completion, endpoint), &last_word,
              sizeof last_word);
}

}  // namespace weft
