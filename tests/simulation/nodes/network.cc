#include "tests/simulation/nodes/network.h"

#include <cstring>

#include "dataplane/link/route_mtu.h"
#include "dataplane/link/udp_link.h"
#include "dataplane/transport/pull_room.h"
#include "dataplane/transport/wire.h"
#include "tests/simulation/nodes/ledger.h"

namespace weft {
namespace simulation {

Network& Network::Get() {
  static Network network;
  return network;
}

bool Network::IsCut(const IpPort& from, const IpPort& to) {
  return World::Get().now() < cut_until_[{from, to}];
}

void Network::Cut(const IpPort& from, const IpPort& to, Duration span) {
  cut_until_[{from, to}] = World::Get().now() + span;
}

const LinkShape& Network::ShapeOf(const IpPort& from, const IpPort& to) const {
  const auto found = weather.unusual_links.find({from, to});
  return found == weather.unusual_links.end() ? weather.link : found->second;
}

bool Network::Happens(uint64_t per_mille, uint64_t surely_by, uint64_t& count) const {
  const bool happens = World::Get().PerMille(per_mille) ||
                       (count == 0 && surely_by != 0 && tally_.sent >= surely_by);
  count += happens ? 1 : 0;
  return happens;
}

std::optional<Duration> Network::Enqueue(const IpPort& from, const IpPort& to, size_t size) {
  constexpr uint64_t kQueueBytes = 1 * kMiB;
  const uint64_t rate = ShapeOf(from, to).bytes_per_second;
  if (rate == 0) return Duration();
  const auto time_of = [rate](uint64_t bytes) { return Duration(bytes * std::nano::den / rate); };
  const Instant now = World::Get().now();
  Instant& busy_until = busy_until_[{from, to}];
  if (busy_until > now + time_of(kQueueBytes)) return std::nullopt;
  busy_until = std::max(busy_until, now) + time_of(size);
  return busy_until - now;
}

bool Network::Carry(const IpPort& from, const IpPort& to, size_t size,
                    std::function<void()>& arrive) {
  World& world = World::Get();
  world.Mix(size);
  if (IsCut(from, to)) return false;
  ++tally_.sent;
  if (Happens(weather.lost_per_mille, at_least_one_by.lost, tally_.lost)) return false;
  const std::optional<Duration> queued = Enqueue(from, to, size);
  if (!queued) return false;
  Duration delay =
      *queued + ShapeOf(from, to).delay + Duration(world.Below(weather.jitter.count()));
  if (Happens(weather.late_per_mille, at_least_one_by.late, tally_.late)) {
    delay += world.Between(milliseconds(1), seconds(1));
  }
  const uint64_t chain = std::max(chains_[from], origin_) + 1;
  world.After(delay, [&longest = chains_[to], chain, arrive = std::move(arrive)] {
    longest = std::max(longest, chain);
    arrive();
  });
  return true;
}

void Network::StartCountingCrossings() {
  for (const auto& [node, longest] : chains_) origin_ = std::max(origin_, longest);
  ++origin_;
}

Socket& SocketGroup::For(const Datagram& datagram) {
  if (sockets.size() == 1) return sockets.front();
  World& world = World::Get();
  const std::byte number = datagram.bytes.at(offsetof(wire::PacketHeader, connection_id));
  return sockets[world.OneIn(32) ? world.Below(sockets.size())
                                 : map.IndexOf(static_cast<ShardNumber>(number))];
}

void Network::Send(const IpPort& to, const Datagram& datagram) {
  const auto carry = [&] {
    std::function<void()> arrive = [this, to, copy = datagram]() mutable {
      if (sockets_[to] == nullptr) return;
      Socket& socket = sockets_[to]->For(copy);
      socket.arrived.push_back(std::move(copy));
      World::Get().Wake(*socket.reader);
    };
    return Carry(datagram.from, to, datagram.bytes.size(), arrive);
  };
  if (carry() && Happens(weather.repeated_per_mille, at_least_one_by.repeated, tally_.repeated)) {
    carry();
  }
}

void Network::SendReliably(const IpPort& from, const IpPort& to,
                           const std::function<void()>& arrive) {
  constexpr Duration kRetransmission = milliseconds(200);
  World& world = World::Get();
  if (IsCut(from, to) || IsCut(to, from)) {
    world.After(kRetransmission, [=, this] { SendReliably(from, to, arrive); });
  } else {
    world.After(ShapeOf(from, to).delay + world.Between(microseconds(50), milliseconds(10)),
                arrive);
  }
}

void Network::Ambush(uint64_t count, std::function<void(const IpPort&)> strike) {
  bursts_to_ambush_ = count;
  strike_ = std::move(strike);
}

void Network::SpringAmbush(const IpPort& at) {
  bursts_to_ambush_ = 0;
  if (strike_) World::Get().After({}, [at, strike = std::exchange(strike_, {})] { strike(at); });
}

void Network::Interrupt(const IpPort& from) {
  World& world = World::Get();
  const bool ambushed = bursts_to_ambush_ == 1;
  if (bursts_to_ambush_ > 1) --bursts_to_ambush_;
  if (ambushed) SpringAmbush(from);
  if (ambushed || (weather.stalls && world.OneIn(32))) {
    world.Sleep(world.Between(microseconds(5), milliseconds(3)));
  }
}

void Network::BeforeReading(ConstBytes bytes) {
  World& world = World::Get();
  const Duration held = on_reading(&bytes.back());
  if (held > Duration() || (weather.stalls && world.OneIn(32))) {
    world.Sleep(held + world.Between(microseconds(5), milliseconds(3)));
  }
  for (size_t at = 0; at < bytes.size(); at += kKiB) {
    Require(!HasPoison(bytes.subspan(at, std::min(bytes.size() - at, kWord))),
            "a gateway sent from memory whose key had been withdrawn");
  }
}

}  // namespace simulation

// The linker puts this in the place of PullRoom::Fill.
void RealFill(const PullRoom& room, size_t at, const std::byte* from,
              size_t count) asm("__real__ZNK4weft8PullRoom4FillEmPKSt4bytem");
void WrappedFill(const PullRoom& room, size_t at, const std::byte* from,
                 size_t count) asm("__wrap__ZNK4weft8PullRoom4FillEmPKSt4bytem");
void WrappedFill(const PullRoom& room, size_t at, const std::byte* from, size_t count) {
  if (count != 0) simulation::Network::Get().BeforeReading({from, count});
  RealFill(room, at, from, count);
}

namespace {

constexpr size_t kIpAndUdpHeaders = 28;
constexpr size_t kReceiveBatch = 16;

LinkAddress Pack(const IpPort& address) {
  LinkAddress packed;
  std::memcpy(packed.opaque.data(), &address, sizeof address);
  return packed;
}

IpPort Unpack(const LinkAddress& packed) {
  IpPort address;
  std::memcpy(static_cast<void*>(&address), packed.opaque.data(), sizeof address);
  return address;
}

}  // namespace

std::optional<uint32_t> MaxUdpPayloadTo(const IpPort& /*peer*/) { return std::nullopt; }

struct UdpLink::Inbox {
  simulation::Socket& socket;
  std::vector<simulation::Datagram> held;
  std::vector<IncomingBurst> bursts;
};

Result<std::vector<std::unique_ptr<UdpLink>>> UdpLink::OpenGroup(
    UdpLinkOptions options, size_t count, std::span<sock_filter> /*steering*/) {
  std::vector<std::unique_ptr<UdpLink>> links;
  while (links.size() < count) links.emplace_back(new UdpLink(UniqueFd(), options.listen, options));
  return links;
}

UdpLink::UdpLink(UniqueFd socket, const IpPort& local, const UdpLinkOptions& options)
    : socket_(std::move(socket)),
      local_(local),
      max_mtu_(options.max_mtu),
      receive_capacity_(options.socket_buffer_bytes),
      inbox_(new Inbox{simulation::Network::Get().AddSocket(local)}) {}

UdpLink::~UdpLink() = default;

Result<LinkAddress> UdpLink::AddressOf(const IpPort& peer) const { return Pack(peer); }

size_t UdpLink::MaxDatagramSize(const LinkAddress& /*to*/) const {
  return max_mtu_ - kIpAndUdpHeaders;
}

void UdpLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  simulation::Network& network = simulation::Network::Get();
  for (OutgoingBurst& burst : bursts) {
    network.Interrupt(local_);
    for (size_t i = 0; i < burst.datagrams(); ++i) {
      const ConstBytes bytes = burst.datagram(i);
      network.Send(Unpack(to), {.from = local_, .bytes = {bytes.begin(), bytes.end()}});
    }
    burst.outcome = SendOutcome::kSent;
  }
}

std::span<const IncomingBurst> UdpLink::Receive() {
  auto& [socket, held, bursts] = *inbox_;
  held.clear();
  bursts.clear();
  for (; !socket.arrived.empty() && held.size() < kReceiveBatch; socket.arrived.pop_front()) {
    const simulation::Datagram& datagram = held.emplace_back(std::move(socket.arrived.front()));
    bursts.push_back(
        {datagram.bytes, static_cast<uint32_t>(datagram.bytes.size()), Pack(datagram.from)});
  }
  if (!socket.arrived.empty()) simulation::World::Get().Wake(*socket.reader);
  return bursts;
}

}  // namespace weft
