#include "dataplane/link/udp_link.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// One system call takes this many bursts, which spreads its cost and keeps a pass short.
constexpr size_t kSendBatch = 16;
constexpr size_t kReceiveBatch = 8;
// No datagram is larger, and no burst that the kernel has joined.
constexpr size_t kReceiveBufferSize = 64 * kKiB;
constexpr size_t kV4HeadersSize = 28;
constexpr size_t kV6HeadersSize = 48;
constexpr size_t kV4Offset = 12;  // Where an IPv4 address lies within its IPv6 form.

using Ip = decltype(IpPort::ip);

// What a LinkAddress holds. The socket reads and writes the name in place, so that a lone datagram
// pays for no conversion.
struct UdpAddress {
  sockaddr_in6 name;  // For an IPv4 socket, a sockaddr_in lies at its front.
  Ip local_ip;        // All zeros lets the kernel choose.
};
static_assert(sizeof(UdpAddress) == sizeof(LinkAddress::opaque) && offsetof(UdpAddress, name) == 0);

// Room for the local address, the size of a burst's datagrams, and the count of overflows.
struct alignas(cmsghdr) ControlBuffer {
  std::byte bytes[CMSG_SPACE(sizeof(in6_pktinfo)) + 2 * CMSG_SPACE(sizeof(int))];
};

template <typename T>
void AppendControl(msghdr& message, int level, int type, const T& value) {
  std::byte* end = static_cast<std::byte*>(message.msg_control) + message.msg_controllen;
  std::memset(end, 0, CMSG_SPACE(sizeof value));
  auto* control = reinterpret_cast<cmsghdr*>(end);
  control->cmsg_len = CMSG_LEN(sizeof value);
  control->cmsg_level = level;
  control->cmsg_type = type;
  std::memcpy(CMSG_DATA(control), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

template <typename T>
T ReadControl(const cmsghdr* control) {
  T value;
  std::memcpy(&value, CMSG_DATA(control), sizeof value);
  return value;
}

bool SetOption(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

int Bind(int fd, const IpPort& address) {
  sockaddr_storage storage;
  const socklen_t length = address.ToSockaddr(storage);
  return bind(fd, reinterpret_cast<sockaddr*>(&storage), length);
}

UniqueFd OpenSocket(const IpPort& address) {
  return UniqueFd(
      socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool IsOwnIp(const IpPort& address) {
  const UniqueFd fd = OpenSocket(address);
  return fd.valid() && Bind(fd.get(), IpPort{.ip = address.ip}) == 0;
}

Status Configure(int fd, const IpPort& local, const UdpLinkOptions& options) {
  // "Probe" sets don't-fragment and ignores ICMP, which anyone can forge and many networks drop.
  bool ok = SetOption(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  if (local.is_v4()) {
    ok = ok && SetOption(fd, IPPROTO_IP, IP_PKTINFO, local.is_wildcard());
  } else {
    ok = ok && SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) &&
         SetOption(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE) &&
         SetOption(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1) &&
         SetOption(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, local.is_wildcard());
  }
  if (!ok) return SystemError("cannot configure the UDP socket");

  // The link works without any of these.
  const int buffer = static_cast<int>(std::min<uint32_t>(options.socket_buffer_bytes, INT_MAX / 2));
  if (!SetOption(fd, SOL_SOCKET, SO_RCVBUFFORCE, buffer)) {
    SetOption(fd, SOL_SOCKET, SO_RCVBUF, buffer);
  }
  if (!SetOption(fd, SOL_SOCKET, SO_SNDBUFFORCE, buffer)) {
    SetOption(fd, SOL_SOCKET, SO_SNDBUF, buffer);
  }
  SetOption(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
  if (options.offload) SetOption(fd, SOL_UDP, UDP_GRO, 1);
  return {};
}

// Opens a socket that sends as `model` does, from a port of its own, and takes nothing in.
UniqueFd OpenSender(int model, const IpPort& local) {
  int buffer = 0;
  socklen_t length = sizeof buffer;
  getsockopt(model, SOL_SOCKET, SO_SNDBUF, &buffer, &length);
  const UdpLinkOptions options{.socket_buffer_bytes = static_cast<uint32_t>(buffer / 2)};
  sock_filter drop{.code = BPF_RET | BPF_K, .k = 0};
  const sock_fprog filter{.len = 1, .filter = &drop};
  UniqueFd fd = OpenSocket(local);
  const bool ok = fd.valid() && Configure(fd.get(), local, options).ok() &&
                  setsockopt(fd.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0 &&
                  Bind(fd.get(), IpPort{.ip = local.ip}) == 0;
  return ok ? std::move(fd) : UniqueFd();
}

Status BindError(const IpPort& local, int error) {
  const std::string what = Concat("cannot listen for UDP on ", local.ToString());
  if (error == EADDRINUSE) {
    return {ErrorCode::kAlreadyExists,
            what + ": the port is in use; stop the program that has it, or choose another port"};
  }
  if (error == EADDRNOTAVAIL) {
    return {ErrorCode::kInvalidArgument,
            what + ": this host has no such address; choose one of its own, or a wildcard"};
  }
  return SystemError(what, error);
}

size_t DatagramCount(size_t size, size_t datagram_size) {
  return size <= datagram_size ? 1 : (size + datagram_size - 1) / datagram_size;
}

}  // namespace

// A destination, and the socket that sends to it.
class UdpLink::Envelope {
 public:
  // What a message points to, besides its bytes and its destination.
  struct Parts {
    iovec piece;
    ControlBuffer control;
  };

  Envelope(const LinkAddress& to, int socket) : to_(to), socket_(socket) {}

  msghdr Wrap(ConstBytes bytes, Parts& parts) const {
    parts.piece = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr message{.msg_name = const_cast<std::byte*>(to_.opaque.data()),
                   .msg_namelen = name_size(),
                   .msg_iov = &parts.piece,
                   .msg_iovlen = 1,
                   .msg_control = parts.control.bytes};
    if (!names_source()) return message;
    const Ip local_ip = std::bit_cast<UdpAddress>(to_.opaque).local_ip;
    if (is_v4_socket()) {
      in_pktinfo source{};
      std::memcpy(&source.ipi_spec_dst, &local_ip[kV4Offset], sizeof(in_addr));
      AppendControl(message, IPPROTO_IP, IP_PKTINFO, source);
    } else {
      AppendControl(message, IPPROTO_IPV6, IPV6_PKTINFO,
                    in6_pktinfo{.ipi6_addr = std::bit_cast<in6_addr>(local_ip)});
    }
    return message;
  }

  // Returns how many of the messages went, or else -1 with errno set.
  int Send(mmsghdr* messages, size_t count) const { return sendmmsg(socket_, messages, count, 0); }

  // Takes the simplest call that will do, as each that is more general costs the kernel more.
  // Returns 0, or the error.
  int SendLone(ConstBytes datagram) const {
    ssize_t sent = 0;
    if (names_source()) {
      Parts parts;
      const msghdr message = Wrap(datagram, parts);
      sent = sendmsg(socket_, &message, 0);
    } else {
      sent = sendto(socket_, datagram.data(), datagram.size(), 0,
                    reinterpret_cast<const sockaddr*>(to_.opaque.data()), name_size());
    }
    return sent < 0 ? errno : 0;
  }

 private:
  template <typename T>
  T FieldAt(size_t offset) const {
    T value;
    std::memcpy(&value, &to_.opaque[offset], sizeof value);
    return value;
  }
  bool is_v4_socket() const {
    return FieldAt<sa_family_t>(offsetof(sockaddr_in6, sin6_family)) == AF_INET;
  }
  socklen_t name_size() const {
    return is_v4_socket() ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }
  bool names_source() const {
    const auto halves = FieldAt<std::array<uint64_t, 2>>(offsetof(UdpAddress, local_ip));
    return (halves[0] | halves[1]) != 0;
  }

  const LinkAddress& to_;
  int socket_;
};

struct UdpLink::Inbox {
  Inbox() {
    for (size_t i = 0; i < kReceiveBatch; ++i) {
      pieces[i] = {buffers[i], kReceiveBufferSize};
      messages[i].msg_hdr = {.msg_name = bursts[i].from.opaque.data(),
                             .msg_namelen = sizeof(UdpAddress::name),
                             .msg_iov = &pieces[i],
                             .msg_iovlen = 1,
                             .msg_control = controls[i].bytes,
                             .msg_controllen = sizeof controls[i].bytes};
    }
  }

  // Returns how many messages it filled. What ends a silence usually comes alone, and asking for a
  // batch would delay it by a second look at the socket.
  size_t Fill(int socket) {
    if (filled != 0) {
      return filled = std::max(recvmmsg(socket, messages, kReceiveBatch, 0, nullptr), 0);
    }
    const ssize_t size = recvmsg(socket, &messages[0].msg_hdr, 0);
    if (size < 0) return 0;
    messages[0].msg_len = size;
    return filled = 1;
  }

  // Completes the burst of a filled message, and makes the message ready for the next call. False
  // if the burst is of no use.
  bool Read(size_t i, LinkCounters& counters) {
    msghdr& message = messages[i].msg_hdr;
    IncomingBurst& burst = bursts[i];
    burst.bytes = {buffers[i], messages[i].msg_len};
    burst.datagram_size = messages[i].msg_len;
    if (message.msg_controllen != 0) ReadControls(message, burst, counters);
    message.msg_controllen = sizeof controls[i].bytes;
    return !burst.bytes.empty() && (message.msg_flags & MSG_TRUNC) == 0;
  }

  void ReadControls(msghdr& message, IncomingBurst& burst, LinkCounters& counters) {
    std::byte* const local_ip = &burst.from.opaque[offsetof(UdpAddress, local_ip)];
    for (cmsghdr* control = CMSG_FIRSTHDR(&message); control != nullptr;
         control = CMSG_NXTHDR(&message, control)) {
      const auto is = [&](int level, int type) {
        return control->cmsg_level == level && control->cmsg_type == type;
      };
      if (is(SOL_UDP, UDP_GRO)) {
        burst.datagram_size = ReadControl<int>(control);
      } else if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
        const in6_addr local = ReadControl<in6_pktinfo>(control).ipi6_addr;
        std::memcpy(local_ip, &local, sizeof local);
      } else if (is(IPPROTO_IP, IP_PKTINFO)) {
        const in_addr local = ReadControl<in_pktinfo>(control).ipi_spec_dst;
        std::memcpy(local_ip + kV4Offset, &local, sizeof local);
      } else if (is(SOL_SOCKET, SO_RXQ_OVFL)) {
        const auto total = ReadControl<uint32_t>(control);
        counters.receive_overflows.Add(total - std::exchange(overflows, total));
      }
    }
  }

  size_t filled = 0;       // By the last call.
  uint32_t overflows = 0;  // The kernel's count, which wraps.
  mmsghdr messages[kReceiveBatch];
  iovec pieces[kReceiveBatch];
  ControlBuffer controls[kReceiveBatch];
  IncomingBurst bursts[kReceiveBatch];
  alignas(kCacheLine) std::byte buffers[kReceiveBatch][kReceiveBufferSize];
};

Result<std::unique_ptr<UdpLink>> UdpLink::Open(const UdpLinkOptions& options, bool joins_group) {
  if (options.max_mtu < kMinUdpMtu || options.max_mtu > kMaxUdpMtu) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("an MTU of ", options.max_mtu, " is out of range: choose one from ",
                         kMinUdpMtu, " to ", kMaxUdpMtu));
  }
  IpPort local = options.listen;
  UniqueFd fd = OpenSocket(local);
  if (!fd.valid() && errno == EAFNOSUPPORT && local.is_wildcard()) {
    // On a host without IPv6, "every address" means every IPv4 address.
    local.ip[kV4Offset - 2] = local.ip[kV4Offset - 1] = 0xff;
    fd = OpenSocket(local);
  }
  if (!fd.valid()) return BindError(local, errno);
  WEFT_RETURN_IF_ERROR(Configure(fd.get(), local, options));
  if (joins_group) SetOption(fd.get(), SOL_SOCKET, SO_REUSEPORT, 1);
  if (Bind(fd.get(), local) != 0) return BindError(local, errno);

  sockaddr_storage bound;
  socklen_t length = sizeof bound;
  if (getsockname(fd.get(), reinterpret_cast<sockaddr*>(&bound), &length) != 0) {
    return SystemError("cannot read the UDP socket's address");
  }
  local = IpPort::FromSockaddr(reinterpret_cast<sockaddr*>(&bound)).value_or(local);
  return std::unique_ptr<UdpLink>(new UdpLink(std::move(fd), local, options));
}

Result<std::vector<std::unique_ptr<UdpLink>>> UdpLink::OpenGroup(UdpLinkOptions options,
                                                                 size_t count,
                                                                 std::span<sock_filter> steering) {
  std::vector<std::unique_ptr<UdpLink>> links(count);
  // The first shares its port only once it has it, so that another gateway's port is still refused.
  WEFT_ASSIGN_OR_RETURN(links[0], Open(options));
  if (count == 1) return links;
  const int first = links[0]->socket_.get();
  SetOption(first, SOL_SOCKET, SO_REUSEPORT, 1);
  options.listen = links[0]->local_address();
  for (size_t i = 1; i < count; ++i) {
    WEFT_ASSIGN_OR_RETURN(links[i], Open(options, /*joins_group=*/true));
  }
  const sock_fprog program{.len = static_cast<uint16_t>(steering.size()),
                           .filter = steering.data()};
  setsockopt(first, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program);
  return links;
}

UdpLink::UdpLink(UniqueFd socket, const IpPort& local, const UdpLinkOptions& options)
    : socket_(std::move(socket)),
      local_(local),
      max_mtu_(options.max_mtu),
      inbox_(std::make_unique<Inbox>()) {
  if (local.is_wildcard() && options.advertise && !options.advertise->is_wildcard() &&
      IsOwnIp(*options.advertise)) {
    source_ = options.advertise;
  }
  segmentation_offload_ = options.offload && SetOption(socket_.get(), SOL_UDP, UDP_SEGMENT, 0);

  int buffer = 0;
  socklen_t length = sizeof buffer;
  getsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &buffer, &length);
  receive_capacity_ = buffer / 2;  // The other half pays for the kernel's bookkeeping.
}

UdpLink::~UdpLink() = default;

Result<LinkAddress> UdpLink::AddressOf(const IpPort& peer) const {
  const bool serves_both = !local_.is_v4() && local_.is_wildcard();
  if (peer.is_v4() != local_.is_v4() && !serves_both) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("cannot reach ", peer.ToString(), " from ", local_.ToString(),
                         ": listen on [::] to use both IPv4 and IPv6"));
  }
  UdpAddress address{};
  if (local_.is_v4()) {
    sockaddr_storage name;
    const socklen_t size = peer.ToSockaddr(name);
    std::memcpy(&address.name, &name, size);
  } else {
    address.name = {.sin6_family = AF_INET6,
                    .sin6_port = htons(peer.port),
                    .sin6_addr = std::bit_cast<in6_addr>(peer.ip)};
  }
  if (source_ && source_->is_v4() == peer.is_v4() && source_->is_loopback() == peer.is_loopback()) {
    address.local_ip = source_->ip;
  }
  return LinkAddress{std::bit_cast<decltype(LinkAddress::opaque)>(address)};
}

size_t UdpLink::MaxDatagramSize(const LinkAddress& to) const {
  const sockaddr_in6 name = std::bit_cast<UdpAddress>(to.opaque).name;
  const bool v4 =
      name.sin6_family == AF_INET || IpPort{.ip = std::bit_cast<Ip>(name.sin6_addr)}.is_v4();
  return std::min(kMaxBurstBytes, max_mtu_ - (v4 ? kV4HeadersSize : kV6HeadersSize));
}

int UdpLink::SenderOf(uint8_t flow) {
  std::optional<UniqueFd>& sender = senders_[flow - 1];
  if (!sender) sender = OpenSender(socket_.get(), local_);
  return sender->valid() ? sender->get() : socket_.get();
}

void UdpLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  const Envelope envelope(to, to.flow == 0 ? socket_.get() : SenderOf(to.flow));
  if (bursts.size() != 1 || bursts[0].bytes.size() > bursts[0].datagram_size)
    return SendSeveral(envelope, bursts);
  Settle(bursts[0], envelope.SendLone(bursts[0].bytes));
}

[[gnu::noinline]] void UdpLink::SendSeveral(const Envelope& envelope,
                                            std::span<OutgoingBurst> bursts) {
  while (!bursts.empty()) {
    const size_t settled =
        segmentation_offload_ ? SendWhole(envelope, bursts) : SendCut(envelope, bursts);
    const bool blocked = bursts[settled - 1].outcome == SendOutcome::kBlocked;
    bursts = bursts.subspan(settled);
    if (blocked) {
      // A burst that slipped in after a blocked one would only arrive out of order.
      for (OutgoingBurst& burst : bursts) Settle(burst, EAGAIN);
      return;
    }
  }
}

size_t UdpLink::SendWhole(const Envelope& envelope, std::span<OutgoingBurst> bursts) {
  mmsghdr messages[kSendBatch];
  Envelope::Parts parts[kSendBatch];
  const size_t count = std::min(bursts.size(), kSendBatch);
  for (size_t i = 0; i < count; ++i) {
    messages[i].msg_hdr = envelope.Wrap(bursts[i].bytes, parts[i]);
    if (bursts[i].bytes.size() > bursts[i].datagram_size) {
      AppendControl(messages[i].msg_hdr, SOL_UDP, UDP_SEGMENT,
                    static_cast<uint16_t>(bursts[i].datagram_size));
    }
  }
  const int sent = envelope.Send(messages, count);
  if (sent > 0) {
    for (OutgoingBurst& burst : bursts.first(sent)) Settle(burst, 0);
    return sent;
  }

  const int error = errno;
  OutgoingBurst& first = bursts.front();
  if (first.bytes.size() <= first.datagram_size || (error != EIO && error != EINVAL)) {
    Settle(first, error);
    return 1;
  }
  // These errors have other causes too. The offload is to blame if the same bytes go without it.
  const uint64_t sent_before = counters_.datagrams_sent.Get();
  SendCut(envelope, bursts);
  if (counters_.datagrams_sent.Get() != sent_before) segmentation_offload_ = false;
  return 1;
}

size_t UdpLink::SendCut(const Envelope& envelope, std::span<OutgoingBurst> bursts) {
  OutgoingBurst& burst = bursts.front();
  mmsghdr messages[kMaxBurstDatagrams];
  Envelope::Parts parts[kMaxBurstDatagrams];
  const size_t count = burst.datagrams();
  WEFT_CHECK(count <= kMaxBurstDatagrams);
  for (size_t i = 0; i < count; ++i) {
    messages[i].msg_hdr = envelope.Wrap(burst.datagram(i), parts[i]);
  }
  int error = 0;
  for (size_t done = 0; done < count && error == 0;) {
    const int sent = envelope.Send(messages + done, count - done);
    if (sent > 0) {
      done += sent;
    } else if (errno == EPERM) {
      // A firewall dropped this datagram, which says nothing about the next.
      counters_.send_errors.Add();
      ++done;
    } else {
      error = errno;
    }
  }
  Settle(burst, error);
  return 1;
}

inline void UdpLink::Settle(OutgoingBurst& burst, int error) {
  burst.outcome = SendOutcome::kSent;
  switch (error) {
    case 0:
      counters_.datagrams_sent.Add(burst.datagrams());
      counters_.bytes_sent.Add(burst.bytes.size());
      break;
    case EAGAIN:
    case EINTR:
    case ENOBUFS:
    case ENOMEM:
      burst.outcome = SendOutcome::kBlocked;
      counters_.sends_blocked.Add();
      break;
    case EMSGSIZE:
      burst.outcome = SendOutcome::kTooLarge;
      break;
    default:  // No route, or a firewall: to the caller it is a loss like any other.
      counters_.send_errors.Add();
  }
}

std::span<const IncomingBurst> UdpLink::Receive() {
  const size_t filled = inbox_->Fill(socket_.get());
  size_t count = 0;
  for (size_t i = 0; i < filled; ++i) {
    if (!inbox_->Read(i, counters_)) continue;
    const IncomingBurst& burst = inbox_->bursts[i];
    counters_.datagrams_received.Add(DatagramCount(burst.bytes.size(), burst.datagram_size));
    counters_.bytes_received.Add(burst.bytes.size());
    if (count != i) inbox_->bursts[count] = burst;
    ++count;
  }
  return {inbox_->bursts, count};
}

}  // namespace weft
