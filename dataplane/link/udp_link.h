#pragma once

#include <linux/filter.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "dataplane/base/ip_port.h"
#include "dataplane/base/unique_fd.h"
#include "dataplane/link/link.h"
#include "weft/status.h"

namespace weft {

inline constexpr uint32_t kMinUdpMtu = 576;
inline constexpr uint32_t kMaxUdpMtu = 65536;

struct UdpLinkOptions {
  // [::] serves IPv4 too. Port 0 picks a free one.
  IpPort listen;
  // With a wildcard `listen`, datagrams leave from this IP if it is one of the host's own.
  std::optional<IpPort> advertise;
  // The largest IP packet to send, headers included.
  uint32_t max_mtu = 9000;
  // The socket asks for this in each direction. Without CAP_NET_ADMIN, net.core.rmem_max and
  // wmem_max cap it, and a receive buffer below 4 MiB narrows the window for pulls.
  uint32_t socket_buffer_bytes = 16 * kMiB;
  // Whether to let the kernel cut and join bursts (GSO and GRO).
  bool offload = true;
};

// One UDP socket. It never fragments, and sends from the caller's memory without a copy of its own.
// Each further flow has a socket that only sends, from a port that the kernel picks at its first
// use.
class UdpLink final : public Link {
 public:
  static Result<std::unique_ptr<UdpLink>> Open(const UdpLinkOptions& options) {
    return Open(options, false);
  }
  // Opens `count` sockets on one port. `steering` is a classic BPF program that finds the index of
  // the one for a datagram. Where the kernel lacks that, or joins datagrams, it may choose another.
  static Result<std::vector<std::unique_ptr<UdpLink>>> OpenGroup(UdpLinkOptions options,
                                                                 size_t count,
                                                                 std::span<sock_filter> steering);
  ~UdpLink() override;

  // Fails if the socket cannot reach that family of addresses. Any thread may call it.
  Result<LinkAddress> AddressOf(const IpPort& peer) const;
  const IpPort& local_address() const { return local_; }
  // False once the kernel or the device has refused to cut a burst.
  bool segmentation_offload() const { return segmentation_offload_; }

  void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) override;
  std::span<const IncomingBurst> Receive() override;
  int wait_descriptor() const override { return socket_.get(); }
  size_t MaxDatagramSize(const LinkAddress& to) const override;
  size_t receive_capacity() const override { return receive_capacity_; }
  size_t flows() const override { return kMaxFlows; }
  void RenewFlows() override { senders_ = {}; }
  const LinkCounters& counters() const override { return counters_; }

 private:
  class Envelope;
  struct Inbox;

  static Result<std::unique_ptr<UdpLink>> Open(const UdpLinkOptions& options, bool joins_group);
  UdpLink(UniqueFd socket, const IpPort& local, const UdpLinkOptions& options);

  int SenderOf(uint8_t flow);
  void SendSeveral(const Envelope& envelope, std::span<OutgoingBurst> bursts);
  // Each sends from the front of `bursts`, and returns how many of them have their outcome.
  size_t SendWhole(const Envelope& envelope, std::span<OutgoingBurst> bursts);
  size_t SendCut(const Envelope& envelope, std::span<OutgoingBurst> bursts);
  void Settle(OutgoingBurst& burst, int error);

  UniqueFd socket_;
  // For the flows after the first. One that could not be opened is there, but not valid.
  std::array<std::optional<UniqueFd>, kMaxFlows - 1> senders_;
  IpPort local_;
  std::optional<IpPort> source_;
  uint32_t max_mtu_;
  size_t receive_capacity_ = 0;
  bool segmentation_offload_ = false;
  std::unique_ptr<Inbox> inbox_;
  LinkCounters counters_;
};

}  // namespace weft
