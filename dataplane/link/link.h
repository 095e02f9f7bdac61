// Carries datagrams between nodes, in batches. A link keeps no order, and knows nothing of
// connections. This folder has the interface and the link over a UDP socket.
//
// May use: dataplane/base, api/include.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "dataplane/base/bytes.h"
#include "dataplane/base/statistic.h"

namespace weft {

// A burst holds no more than the kernel will cut up in one call (GSO).
inline constexpr size_t kMaxBurstDatagrams = 64;
inline constexpr size_t kMaxBurstBytes = 65000;
// A *flow* is what a network tells apart when it picks a path or caps a rate: on udp, a source
// port.
inline constexpr size_t kMaxFlows = 8;

// Where datagrams go or came from. Only the link that made it can read it.
struct LinkAddress {
  LinkAddress OnFlow(uint8_t number) const { return {opaque, number}; }

  alignas(4) std::array<std::byte, 44> opaque{};
  uint8_t flow = 0;  // It is below Link::flows().
};

enum class SendOutcome : uint8_t {
  kSent,      // The device took the burst. The network may still lose it.
  kBlocked,   // The device's queue is full.
  kTooLarge,  // The device carries no datagram of this size.
};

// Datagrams for one address, end to end. Only the last may be shorter than `datagram_size`.
struct OutgoingBurst {
  size_t datagrams() const {
    return bytes.size() <= datagram_size ? 1 : (bytes.size() - 1) / datagram_size + 1;
  }
  ConstBytes datagram(size_t index) const {
    const ConstBytes rest = bytes.subspan(index * datagram_size);
    return rest.first(std::min<size_t>(datagram_size, rest.size()));
  }

  ConstBytes bytes;
  uint32_t datagram_size = 0;
  SendOutcome outcome = SendOutcome::kSent;  // Set by Link::Send().
};

// Datagrams from one address, end to end. Only the last may be shorter than `datagram_size`.
struct IncomingBurst {
  ConstBytes bytes;
  uint32_t datagram_size = 0;
  LinkAddress from;
};

struct LinkCounters {
  Statistic datagrams_sent;
  Statistic bytes_sent;
  Statistic datagrams_received;
  Statistic bytes_received;
  Statistic sends_blocked;      // Bursts that met a full queue.
  Statistic send_errors;        // Bursts that the system refused: no route, or a firewall.
  Statistic receive_overflows;  // Arrivals that the system dropped for lack of buffer space.
};

// A link belongs to one thread, except that any thread may read its counters.
class Link {
 public:
  virtual ~Link() = default;

  // Never blocks. Sets every burst's outcome, and is finished with their memory when it returns.
  virtual void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) = 0;

  // Returns some of what has arrived, which is valid until the next call. It never blocks.
  virtual std::span<const IncomingBurst> Receive() = 0;

  // Call it before each sleep on wait_descriptor(). It returns false if Receive() has work already.
  virtual bool PrepareToSleep() { return true; }

  // After PrepareToSleep(), it becomes readable once Receive() has work. It never changes.
  virtual int wait_descriptor() const = 0;

  // Whether every datagram of a kSent burst arrives, once and in any order, unless the link reports
  // a failure to its owner. Such a link also controls congestion.
  virtual bool reliable() const { return false; }

  // How many flows it can send on. Only the first can be answered.
  virtual size_t flows() const { return 1; }
  // Replaces all flows but the first by ones that the network has not seen.
  virtual void RenewFlows() {}

  // The largest datagram worth trying. The path may carry less.
  virtual size_t MaxDatagramSize(const LinkAddress& to) const = 0;

  // How many bytes can wait for Receive() before the device drops some.
  virtual size_t receive_capacity() const = 0;

  virtual const LinkCounters& counters() const = 0;
};

}  // namespace weft
