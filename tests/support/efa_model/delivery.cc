#include "tests/support/efa_model/delivery.h"

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

constexpr size_t kPiecesPerStep = 4;

// RDMA is placed in pieces of this size, in random order.
uint64_t PieceBytes(uint64_t length) {
  return std::clamp<uint64_t>(std::bit_ceil(length / 8), 128, 64 * 1024);
}

uint32_t LocalAccess(const Request& request) {
  return request.operation == Operation::kRead ? IBV_ACCESS_LOCAL_WRITE : 0;
}

// Copies a few of the request's pieces. Returns the bytes moved, or minus the errno.
int64_t CopyPieces(Request& request, pid_t target, uint64_t local, uint64_t remote) {
  const uint64_t length = request.length();
  std::array<iovec, kPiecesPerStep> here{};
  std::array<iovec, kPiecesPerStep> there{};
  size_t count = 0;
  int64_t bytes = 0;
  for (; count < kPiecesPerStep && !request.pieces_left.empty(); ++count) {
    const uint64_t offset = request.pieces_left.back() * PieceBytes(length);
    const uint64_t size = std::min(PieceBytes(length), length - offset);
    request.pieces_left.pop_back();
    here[count] = {AsPointer(local + offset), size};
    there[count] = {AsPointer(remote + offset), size};
    bytes += static_cast<int64_t>(size);
  }
  const auto copy = request.operation == Operation::kRead ? process_vm_readv : process_vm_writev;
  const ssize_t copied = copy(target, here.data(), count, there.data(), count, 0);
  if (copied < 0) return -errno;
  return copied == bytes ? bytes : -EFAULT;
}

}  // namespace

uint32_t Delivery::CheckLocally(const Request& request) const {
  if (request.qp == nullptr) return kOk;
  if (request.ah == nullptr) return kInvalidAh;
  if (request.ah->generation != request.ah_generation) return kFlushed;
  return CheckMemory(request);
}

uint32_t Delivery::CheckMemory(const Request& request) const {
  const bool send = request.operation == Operation::kSend;
  if (request.length() > (send ? kMaxMessageBytes : node_.profile().max_rdma_size)) return kTooLong;
  if (request.inline_data) return kOk;
  for (const MemorySpan& span : request.spans) {
    if (send && span.length == 0) continue;
    if (!node_.process().Resolve(request.pd, span, LocalAccess(request))) return kBadLocalKey;
  }
  return kOk;
}

std::optional<uint32_t> Delivery::Attempt(Request& request) {
  const bool send = request.operation == Operation::kSend;
  if (send && request.delivered) return kOk;
  Mailbox* mailbox = FindDestination(request);
  if (mailbox == nullptr || mailbox->qkey != request.qkey) {
    node_.Count(request.destination, kRxDrops);
    const bool unnoticed = mailbox != nullptr && send && node_.profile().stale_qkey_drops;
    return unnoticed ? kOk : kBadDestinationQp;
  }
  if (send) return Send(request, *mailbox);
  if (!request.delivered) {
    const std::optional<uint32_t> outcome = MovePieces(request, *mailbox);
    if (outcome != kOk) return outcome;
    request.delivered = true;
  }
  return request.immediate ? Send(request, *mailbox) : kOk;
}

void Delivery::MaybeSend(Request& request) {
  if (request.operation == Operation::kSend && request.ah != nullptr &&
      CheckMemory(request) == kOk && node_.OneIn(2)) {
    Attempt(request);
  }
}

uint64_t Delivery::Gather(const Request& request, std::byte* out) const {
  if (request.inline_data) {
    std::ranges::copy(*request.inline_data, out);
    return 0;
  }
  uint64_t from_regions = 0;
  for (const MemorySpan& span : request.spans) {
    const auto range = node_.process().Resolve(request.pd, span, 0);
    if (!range || span.length == 0) continue;
    std::memcpy(out, AsPointer(range->address), span.length);
    out += span.length;
    if (range->region) from_regions += span.length;
  }
  return from_regions;
}

Mailbox* Delivery::FindDestination(const Request& request) {
  if (request.destination_qpn >= kMaxQps) return nullptr;
  Network& network = node_.network();
  const QpPlace& place = network.device(request.destination).qps[request.destination_qpn];
  const OwnerId id = place.owner;
  Peer& peer = peers_[{request.destination, request.destination_qpn}];
  if (!network.Alive(id)) {
    peer = {};
  } else if (peer.id != id || peer.mailbox == nullptr) {
    peer = {id, OpenMailbox(place, id)};
  }
  const bool usable = peer.mailbox && peer.mailbox->receiving && peer.mailbox->srd == request.srd;
  return usable ? peer.mailbox.get() : nullptr;
}

uint32_t Delivery::Send(Request& request, Mailbox& mailbox) {
  const bool from_write = request.operation == Operation::kWrite;
  const uint64_t length = from_write ? 0 : request.length();
  const std::optional<uint32_t> index = mailbox.TakePacket();
  const uint64_t room = length + (request.srd ? 0 : kGrhBytes);
  const uint32_t refusal =
      index ? mailbox.TakeReceive(room, mailbox.packets[*index].receive) : kReceiverNotReady;
  if (!index || refusal != kOk) {
    if (index) mailbox.states[*index] = PacketState::kFree;
    node_.Count(request.destination, kRxDrops);
    return refusal;
  }

  Packet& packet = mailbox.packets[*index];
  packet.from_write = from_write;
  packet.has_immediate = request.immediate.has_value();
  packet.immediate = request.immediate.value_or(0);
  packet.source_device = request.device->number;
  packet.source_qpn = request.source_qpn;
  packet.length = request.length();
  if (!from_write) {
    node_.Count(request.device->number, kRegionSendBytes, Gather(request, packet.payload.data()));
  }
  CountTraffic(request.device->number, request.destination, length);
  node_.Count(request.destination, kReceives);
  node_.Count(request.destination, kReceiveBytes, length);
  mailbox.states[*index] = PacketState::kArrived;
  ++mailbox.arrivals;
  RingDoorbell(node_.network().process(mailbox.process));
  request.delivered = true;
  return kOk;
}

std::optional<uint32_t> Delivery::MovePieces(Request& request, const Mailbox& mailbox) {
  const bool read = request.operation == Operation::kRead;
  const uint32_t source = request.device->number;
  const bool target_is_first = node_.network().device(request.destination).part_id == kFirstPartId;
  if (target_is_first != (node_.profile().part_id == kFirstPartId)) return kFeatureMismatch;
  if (!mailbox.has_ah_for[source]) return kUnknownToTarget;

  const ProcessState& target = node_.network().process(mailbox.process);
  const MemorySpan& span = request.spans.front();
  const auto resolve_remote = [&] {
    if (request.remote_memory && node_.profile().reads_outlive_keys) return request.remote_memory;
    const MemorySpan there{span.length, request.remote.key ^ kRemoteKeyBit, request.remote.address};
    return request.remote_memory = target.Resolve(
               mailbox.pd, there, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
  };
  const auto local = node_.process().Resolve(request.pd, span, LocalAccess(request));
  const auto remote = resolve_remote();
  if (!local) return kBadLocalKey;
  if (!remote) return kBadRemoteKey;
  request.between_regions = local->region && remote->region;
  if (request.pieces_left.empty()) {
    const uint64_t piece = PieceBytes(span.length);
    request.pieces_left.resize((span.length + piece - 1) / piece);
    std::iota(request.pieces_left.begin(), request.pieces_left.end(), 0);
    std::ranges::shuffle(request.pieces_left, node_.random());
  }

  const int64_t moved = CopyPieces(request, target.pid, local->address, remote->address);
  if (moved == -ESRCH) return kBadDestinationQp;
  // The owner may have deregistered and reused the memory during the copy.
  if (moved == -EFAULT || !resolve_remote()) return kBadRemoteKey;
  if (moved < 0) {
    Abort(std::string("cannot reach a peer's memory: ") + std::strerror(static_cast<int>(-moved)));
  }
  CountTraffic(read ? request.destination : source, read ? source : request.destination, moved);
  node_.Count(request.destination, read ? kReadResponseBytes : kWriteReceiveBytes, moved);
  if (!request.pieces_left.empty()) return std::nullopt;
  return kOk;
}

void Delivery::CountTraffic(uint32_t from, uint32_t to, uint64_t bytes) {
  const uint64_t packets = std::max<uint64_t>(1, (bytes + kMaxMessageBytes - 1) / kMaxMessageBytes);
  node_.Count(from, kTxBytes, bytes);
  node_.Count(from, kTxPackets, packets);
  node_.Count(to, kRxBytes, bytes);
  node_.Count(to, kRxPackets, packets);
}

}  // namespace weft::efa_model
