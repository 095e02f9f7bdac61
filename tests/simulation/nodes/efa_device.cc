#include "tests/simulation/nodes/efa_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/simulation/nodes/network.h"

namespace weft::simulation {
namespace {

constexpr uint32_t kDatagramBytes = 8928;
constexpr size_t kHeaderBytes = 64;
// Fewer than a real device makes, since a few are enough to tear a read and to reorder it.
constexpr size_t kPacketsPerRead = 4;
constexpr Duration kFirstResend = milliseconds(1);
// Shorter than some partitions, so that some break a connection and others only delay it.
constexpr Duration kLongestSilence = milliseconds(200);
// Past a lender's patience with a lease that it has recalled.
constexpr Duration kLongestHold = milliseconds(400);

EfaDevice& DeviceOf(const EfaRequest& request) { return *request.queue_pair->domain().efa().owner; }

void AwaitFirmware() {
  World& world = World::Get();
  world.Sleep(world.Between(microseconds(1), EfaDevice::trouble.longest_command));
}

void FailRead(EfaRequest& read) {
  using enum EfaStatus;
  constexpr EfaStatus kFailures[] = {kReset, kUnanswered, kUnexpectedAnswer, kQueuePairFault};
  if (!read.under_way()) return;
  const EfaStatus status = kFailures[World::Get().Below(std::size(kFailures))];
  EfaQueuePair& queue_pair = *read.queue_pair;
  read.End(status);
  if (status != kQueuePairFault) return;
  queue_pair.failed = true;
  for (const auto& [serial, other] : std::exchange(queue_pair.posted, {})) other->End(kFlushed);
}

}  // namespace

void EfaCompletionQueue::Add(uint64_t id, EfaStatus status, uint32_t size) {
  Require(std::ssize(entries) < cqe, "a completion queue overflowed");
  entries.push_back({.wr_id = id,
                     .status = status == EfaStatus::kOk ? IBV_WC_SUCCESS : IBV_WC_GENERAL_ERR,
                     .vendor_err = static_cast<uint32_t>(status),
                     .byte_len = size});
  if (std::exchange(armed, false)) EfaDevice::watchers.at(channel->fd)();
}

bool EfaRequest::under_way() const { return !ended && queue_pair->exists(); }

void EfaRequest::End(EfaStatus status) {
  if (!under_way()) return;
  ended = true;
  if (is_read) {
    World::Get().Note(Concat("device read ", serial, " ends: ", static_cast<int>(status)));
    ReadCounts& counts = EfaDevice::read_counts;
    ++(status == EfaStatus::kOk             ? counts.succeeded
       : status == EfaStatus::kBadRemoteKey ? counts.refused
                                            : counts.failed);
  }
  queue_pair->completions().Add(id, status);
  queue_pair->posted.erase(serial);
}

EfaDevice::EfaDevice(const IpPort& node, uint32_t depth)
    : node_(node),
      info_{.name = Concat("efa", all_.size()),
            .part_id = 0xefa2,
            .gid = {static_cast<uint8_t>(all_.size())},
            .max_datagram_size = kDatagramBytes,
            .max_read_size = 1 * kGiB,
            .max_registration_size = 64 * kGiB,
            .max_send_depth = depth,
            .max_receive_depth = depth,
            .max_completions = 2 * depth} {
  info_.name.copy(listing_.name, sizeof listing_.name - 1);
  all_.push_back(this);
}

EfaDevice& EfaDevice::WithGid(const ibv_gid& gid) { return *all_.at(gid.raw[0]); }

std::shared_ptr<RdmaDevice> EfaDevice::Open() {
  context_ = new EfaContext{{.device = &listing_, .ops = EfaContextOperations()}, this};
  return std::make_shared<RdmaDevice>(context_, info_);
}

// The next process gets the same numbers for its queue pairs, and only their qkeys differ.
void EfaDevice::Close() {
  context_->closed = true;
  registrations_.clear();
  queue_pairs_.clear();
}

void EfaDevice::RequireNoPins(std::string_view when,
                              const std::function<bool(const EfaRegistration&)>& may_stay) const {
  for (const auto& [key, registration] : registrations_) {
    if (may_stay(*registration)) continue;
    Require(registration->is_link_buffers, when, ", gateway ", node_.ToString(), " still has ",
            registration->length, " bytes registered with ", info_.name);
  }
}

EfaRegistration* EfaDevice::Register(EfaDomain& domain, MutableBytes memory, uint64_t address,
                                     unsigned access, bool is_link_buffers) {
  Require((access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)) == 0,
          "a gateway opened memory to remote writes");
  AwaitFirmware();
  // Refusing a link's buffers would fail dials, and not test pulls.
  if (!is_link_buffers && World::Get().PerMille(trouble.refused_registrations_per_mille)) {
    for (EfaDevice* device : all_) {
      if (device->node_ == node_) device->Abandon(address);
    }
    return nullptr;
  }
  // Keys come back as soon as they can, which is the worst that a device may do.
  uint32_t key = 1;
  while (registrations_.contains(key)) ++key;
  auto* registration =
      new EfaRegistration{{domain.context, &domain, memory.data(), memory.size(), key, key, key},
                          address,
                          access,
                          is_link_buffers};
  if (!domain.efa().closed) registrations_[key] = registration;
  return registration;
}

void EfaDevice::Abandon(uint64_t address) {
  for (const auto& [key, registration] : registrations_) {
    registration->is_abandoned |= registration->address == address;
  }
}

bool EfaDevice::Deregister(EfaRegistration& registration) {
  AwaitFirmware();
  if (World::Get().PerMille(trouble.refused_deregistrations_per_mille)) return false;
  if (!static_cast<EfaDomain*>(registration.pd)->efa().closed)
    registrations_.erase(registration.lkey);
  return true;
}

void EfaDevice::Add(EfaQueuePair& queue_pair) {
  AwaitFirmware();
  if (!queue_pair.exists()) return;
  queue_pair.qp_base.qp_num = queue_pairs_.size();
  queue_pairs_.push_back(&queue_pair);
}

void EfaDevice::Destroy(EfaQueuePair& queue_pair) {
  AwaitFirmware();
  queue_pair.destroyed = true;
  queue_pair.posted.clear();
}

const std::byte* EfaDevice::Find(const EfaDomain* domain, uint32_t key, uint64_t address,
                                 uint64_t size, unsigned access) const {
  const auto found = registrations_.find(key);
  if (found == registrations_.end()) return nullptr;
  const EfaRegistration& registration = *found->second;
  const uint64_t offset = address - registration.address;
  const bool opens = registration.pd == domain && (registration.access & access) == access &&
                     RangeFits(offset, size, registration.length);
  return opens ? static_cast<const std::byte*>(registration.addr) + offset : nullptr;
}

bool EfaDevice::Allows(const EfaDomain& domain, uint32_t key, ConstBytes range,
                       unsigned access) const {
  const auto address = reinterpret_cast<uintptr_t>(range.data());
  return Find(&domain, key, address, range.size(), access) == range.data();
}

const std::byte* EfaDevice::SourceOf(const EfaRequest& read) const {
  const EfaQueuePair* target = TargetOf(read);
  return Find(target == nullptr ? nullptr : &target->domain(), read.remote_key, read.remote_address,
              read.local.size(), IBV_ACCESS_REMOTE_READ);
}

EfaQueuePair* EfaDevice::TargetOf(const EfaRequest& request) const {
  if (request.peer_queue_pair >= queue_pairs_.size()) return nullptr;
  EfaQueuePair* target = queue_pairs_[request.peer_queue_pair];
  return target->exists() && !target->failed && target->qkey == request.peer_qkey ? target
                                                                                  : nullptr;
}

void EfaDevice::PostBatch(EfaQueuePair& queue_pair) {
  if (!queue_pair.exists()) return;
  Network::Get().Interrupt(node_);
  for (const EfaRequestPtr& request : std::exchange(queue_pair.batch, {})) {
    request->serial = ++last_serial_;
    queue_pair.posted[request->serial] = request;
    Require(queue_pair.posted.size() <= queue_pair.send_depth, "a send queue overflowed");
    Require(Allows(queue_pair.domain(), request->local_key, request->local,
                   request->is_read ? IBV_ACCESS_LOCAL_WRITE : 0),
            "a gateway posted a request outside its registrations");
    if (queue_pair.failed) {
      request->End(EfaStatus::kFlushed);
    } else {
      request->is_read ? StartRead(request) : StartSend(request);
    }
  }
}

void EfaDevice::Carry(const EfaRequestPtr& request, const EfaDevice& to, size_t size,
                      std::function<void()> arrive, Duration waited) const {
  if (!request->under_way() || Network::Get().Carry(node_, to.node_, size, arrive)) return;
  if (waited > kLongestSilence) return request->End(EfaStatus::kUnanswered);
  const Duration pause = waited + kFirstResend;
  World::Get().After(pause, [=, this, &to, arrive = std::move(arrive)]() mutable {
    Carry(request, to, size, std::move(arrive), waited + pause);
  });
}

void EfaDevice::Answer(const EfaRequestPtr& request, EfaStatus status) const {
  Carry(request, DeviceOf(*request), kHeaderBytes, [request, status] { request->End(status); });
}

void EfaDevice::StartSend(const EfaRequestPtr& send) const {
  Require(send->local.size() <= kDatagramBytes, "a gateway sent more than a datagram holds");
  const auto datagram =
      std::make_shared<std::vector<std::byte>>(send->local.begin(), send->local.end());
  Carry(send, *send->peer, datagram->size(),
        [send, datagram] { send->peer->Answer(send, send->peer->Receive(*send, *datagram)); });
}

EfaStatus EfaDevice::Receive(const EfaRequest& send, ConstBytes datagram) const {
  EfaQueuePair* target = TargetOf(send);
  if (target == nullptr) return EfaStatus::kNoSuchQueuePair;
  if (target->receives.empty()) return EfaStatus::kNoReceivePosted;
  const EfaRequest& receive = target->receives.front();
  Require(datagram.size() <= receive.local.size() &&
              Allows(target->domain(), receive.local_key, receive.local, IBV_ACCESS_LOCAL_WRITE),
          "a gateway posted a receive that is too short or not registered");
  std::ranges::copy(datagram, receive.local.begin());
  target->completions().Add(receive.id, EfaStatus::kOk, datagram.size());
  target->receives.pop_front();
  return EfaStatus::kOk;
}

void EfaDevice::StartRead(const EfaRequestPtr& read) const {
  World& world = World::Get();
  world.Note(Concat("device read ", read->serial, " of ", read->local.size(), " bytes, from ",
                    read->peer->node_.ToString(), " to ", node_.ToString()));
  const auto& provoke = Network::Get().on_reading;
  Duration held = provoke(read->peer->SourceOf(*read));
  held += provoke(read->local.data());
  if (held > Duration()) held += world.Between(milliseconds(1), kLongestHold);
  world.After(held, [this, read] {
    Carry(read, *read->peer, kHeaderBytes, [read] { read->peer->ServeRead(read); });
  });
}

void EfaDevice::ServeRead(const EfaRequestPtr& read) const {
  World& world = World::Get();
  const auto after_a_while = [&world](std::function<void()> action) {
    world.After(world.Between(microseconds(1), trouble.longest_fetch), std::move(action));
  };
  const size_t length = read->local.size();
  const size_t packet_size = length / kPacketsPerRead + 1;
  for (size_t offset = 0; offset < length; offset += packet_size) {
    ++read->packets_to_land;
    const size_t size = std::min(packet_size, length - offset);
    after_a_while([=, this] { TakePacket(read, offset, size); });
  }
  if (world.PerMille(trouble.failed_reads_per_mille)) {
    after_a_while(
        [=, this] { Carry(read, DeviceOf(*read), kHeaderBytes, [=] { FailRead(*read); }); });
  } else if (world.PerMille(trouble.hung_reads_per_mille)) {
    ++read->packets_to_land;  // It waits for one that never comes.
    ++read_counts.hung;
  }
}

EfaStatus EfaDevice::CheckRead(const EfaRequest& read) const {
  const EfaQueuePair* target = TargetOf(read);
  if (target == nullptr) return EfaStatus::kNoSuchQueuePair;
  if (!target->domain().known_peers.contains(&DeviceOf(read))) return EfaStatus::kUnknownPeer;
  return SourceOf(read) != nullptr ? EfaStatus::kOk : EfaStatus::kBadRemoteKey;
}

// The key is checked for each packet, so a deregistration stops a read that is under way.
void EfaDevice::TakePacket(const EfaRequestPtr& read, size_t offset, size_t size) const {
  if (!read->under_way()) return;
  if (const EfaStatus status = CheckRead(*read); status != EfaStatus::kOk) {
    return Answer(read, status);
  }
  const ConstBytes source(SourceOf(*read) + offset, size);
  on_touching(source);
  const auto bytes = std::make_shared<std::vector<std::byte>>(source.begin(), source.end());
  World& world = World::Get();
  const bool straggles = world.PerMille(trouble.straggling_packets_per_mille);
  world.After(straggles ? world.Between(milliseconds(10), kLongestHold) : Duration(), [=, this] {
    Carry(read, DeviceOf(*read), size, [=] { DeviceOf(*read).LandPacket(*read, offset, *bytes); });
  });
}

void EfaDevice::LandPacket(EfaRequest& read, size_t offset, ConstBytes bytes) const {
  if (!read.under_way()) return;
  Require(Allows(read.queue_pair->domain(), read.local_key, read.local, IBV_ACCESS_LOCAL_WRITE),
          "a gateway deregistered the destination of a read that was under way");
  const MutableBytes destination = read.local.subspan(offset, bytes.size());
  on_touching(destination);
  std::ranges::copy(bytes, destination.begin());
  if (--read.packets_to_land == 0) read.End(EfaStatus::kOk);
}

}  // namespace weft::simulation
