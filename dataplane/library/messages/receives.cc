#include "dataplane/library/messages/receives.h"

#include <algorithm>
#include <array>
#include <utility>

namespace weft {
namespace {

// With this many entries unpolled, a multi-receive's buffer is released before it is full.
constexpr size_t kMaxEntriesOfMultiReceives = 1 << 20;

bool IsPlainDelivery(const Op& receive, const Arrival& arrival, size_t size) {
  return receive.plain && size <= receive.payload.size && !arrival.Has(MessageFlags::kReceipt);
}

}  // namespace

void Receives::Post(Op& receive) {
  Matcher& matcher = matchers_[receive.tagged];
  matcher.AddReceive(receive);
  const uint64_t id = receive.id;
  while (Unexpected* message = matcher.FindMessage(receive)) {
    matcher.RemoveMessage(*message);
    if (!receive.multi) matcher.RemoveReceive(receive);
    Consume(receive, *message);
    if (receive.id != id || receive.stage != Op::Stage::kPosted) return;
  }
  if (receive.peer == kAnyPeer) return;
  const Status alive = peers_.CheckAlive(receive.peer);
  alive.ok() ? peers_.Find(receive.peer)->channel->Watch() : endings_.Fail(receive, alive);
}

void Receives::Consume(Op& receive, Unexpected& message) {
  if (const std::optional<Envelope> envelope = EnvelopeOf(message)) {
    Accept(receive, message.arrival, *envelope);
  } else {
    Deliver(receive, message.arrival, {message.stored(), message.stored_bytes});
  }
  unexpected_.Free(message);
}

void Receives::Drop(Unexpected& message) {
  // A receive of no bytes tells the sender all that it waits for.
  Op& receive = operations_.New(Operation::kReceive, 0);
  receive.outcome.silent = true;
  operations_.TakeReceivePlace();
  Consume(receive, message);
}

bool Receives::OnMessage(PeerState& peer, Transport transport, uint8_t flags, ConstBytes record) {
  const size_t head_bytes = MessageHead::BytesFor(flags);
  const bool tagged = (flags & MessageFlags::kTagged) != 0;
  const bool in_parts = (flags & MessageFlags::kInParts) != 0;
  const bool fits = record.size() - head_bytes <= kPartBytes;
  const MessageHead head = fits ? MessageHead::Read(flags, record.data()) : MessageHead();
  if (!fits || (!tagged && head.tag != 0) || peer.assembly.size != 0 ||
      (in_parts && (head.size <= kPartBytes || head.size > kMaxWholeMessage))) [[unlikely]] {
    peers_.MarkBroken(peer, "a message is malformed");
    return false;
  }
  record = record.subspan(head_bytes);
  const Arrival arrival{head.tag, head.data, head.send_id, peer.handle, flags, transport};
  if (in_parts) {
    BeginParts(peer, arrival, head.size);
    return OnPart(peer, record);
  }
  Matcher& matcher = matchers_[tagged];
  Op* receive = matcher.TakeReceive(peer.handle, arrival.tag);
  if (receive == nullptr) {
    Hold(peer, arrival, false, record);
    return true;
  }
  if (IsPlainDelivery(*receive, arrival, record.size())) [[likely]] {
    DeliverPlainly(bindings_, operations_, reports_, *receive, peer, arrival, record);
  } else {
    Deliver(*receive, arrival, record);
  }
  return matcher.has_receives();
}

void Receives::BeginParts(PeerState& peer, Arrival arrival, uint64_t size) {
  peer.assembly = {.size = static_cast<uint32_t>(size)};
  Matcher& matcher = matchers_[arrival.Has(MessageFlags::kTagged)];
  if (Op* matched = matcher.TakeReceive(peer.handle, arrival.tag)) {
    peer.assembly.receive = Meet(*matched, arrival, size).id;
  } else if (!close_state_.closed()) {
    peer.assembly.store = unexpected_.Reserve(peer, arrival, false, size);
  }
}

bool Receives::OnPart(PeerState& peer, ConstBytes part) {
  PeerState::Assembly& assembly = peer.assembly;
  if (assembly.size == 0 || part.size() > assembly.size - assembly.arrived) {
    peers_.MarkBroken(peer, "a part does not fit its message");
    return false;
  }
  Op* receive = operations_.Find(assembly.receive);
  if (receive != nullptr && receive->stage != Op::Stage::kMoving) receive = nullptr;
  if (part.empty()) {
    DropParts(peer);
    if (receive != nullptr) endings_.Fail(*receive, RegionNotWhole());
    return true;
  }
  if (assembly.store != nullptr) {
    CopyBytes(assembly.store->stored() + assembly.arrived, part.data(), part.size());
  } else if (receive != nullptr && assembly.arrived < receive->payload.length) {
    const uint64_t room = receive->payload.length - assembly.arrived;
    receive->payload.CopyIn(assembly.arrived, part.first(std::min<uint64_t>(part.size(), room)));
  }
  if ((assembly.arrived += part.size()) != assembly.size) return true;

  if (Unexpected* message = std::exchange(assembly, {}).store) {
    // Its receive may have been posted meanwhile.
    Matcher& matcher = matchers_[message->arrival.Has(MessageFlags::kTagged)];
    Op* matched = matcher.TakeReceive(peer.handle, message->arrival.tag);
    matched != nullptr ? Consume(*matched, *message) : matcher.AddMessage(*message);
    return matched == nullptr || matcher.has_receives();
  }
  if (receive != nullptr) endings_.Succeed(*receive);
  return matchers_.has_receives();
}

void Receives::DropParts(PeerState& peer) {
  if (Unexpected* message = std::exchange(peer.assembly, {}).store) unexpected_.Free(*message);
}

void Receives::OnEnvelope(PeerState& peer, const Envelope& envelope) {
  const Arrival arrival{.tag = envelope.tag,
                        .data = envelope.data,
                        .send_id = envelope.send_id,
                        .peer = peer.handle,
                        .flags = static_cast<uint8_t>(envelope.flags),
                        .transport = peer.channel->transport()};
  const bool tagged = arrival.Has(MessageFlags::kTagged);
  if ((!tagged && envelope.tag != 0) ||
      (envelope.loan.key != 0 && envelope.loan.length > envelope.size)) {
    peers_.MarkBroken(peer, "an envelope is malformed");
  } else if (Op* receive = matchers_[tagged].TakeReceive(peer.handle, envelope.tag)) {
    Accept(*receive, arrival, envelope);
  } else {
    Hold(peer, arrival, true, AsBytes(envelope));
  }
}

bool Receives::DropEnvelope(const PeerState& peer, const Reply& abort) {
  if (abort.your_id != 0) return false;
  return std::ranges::any_of(std::array{true, false}, [&](bool tagged) {
    Unexpected* message = matchers_[tagged].FindEnvelope(peer.handle, abort.my_id, abort.value);
    // A program that has peeked at it will post a receive, which must fail and not wait for ever.
    if (message == nullptr || message->peeked) return false;
    matchers_[tagged].RemoveMessage(*message);
    unexpected_.Free(*message);
    return true;
  });
}

void Receives::Hold(PeerState& peer, Arrival arrival, bool is_envelope, ConstBytes stored) {
  if (close_state_.closed()) return;
  if (Unexpected* message = unexpected_.Reserve(peer, arrival, is_envelope, stored.size())) {
    CopyBytes(message->stored(), stored.data(), stored.size());
    matchers_[arrival.Has(MessageFlags::kTagged)].AddMessage(*message);
  }
}

void Receives::Deliver(Op& matched, Arrival arrival, ConstBytes message) {
  PeerState* peer = peers_.Find(arrival.peer);
  if (peer != nullptr && IsPlainDelivery(matched, arrival, message.size())) {
    return DeliverPlainly(bindings_, operations_, reports_, matched, *peer, arrival, message);
  }
  Op& receive = Meet(matched, arrival, message.size());
  receive.payload.CopyIn(0, message.first(receive.payload.length));
  endings_.Succeed(receive);
}

void Receives::Accept(Op& matched, const Arrival& arrival, const Envelope& envelope) {
  Op& receive = Meet(matched, arrival, envelope.size);
  PeerState* peer = peers_.Find(arrival.peer);
  if (peer == nullptr || !peer->lost.ok()) {
    return endings_.Fail(receive, peer != nullptr ? peer->lost : PeerGone());
  }
  peer->mover->PrepareToFetch(receive.payload);
  rendezvous_.StartFetching(*peer, receive, envelope.loan);
}

Op& Receives::Meet(Op& matched, const Arrival& arrival, uint64_t size) {
  Op& receive = matched.multi ? CarvePart(matched, size) : matched;
  // A receive that named its peer is counted there already.
  if (receive.peer == kAnyPeer) {
    receive.peer = arrival.peer;
    if (PeerState* peer = peers_.Find(arrival.peer)) ++peer->unfinished_receives;
  }
  receive.AwaitBytes();
  receive.tag = arrival.tag;
  receive.options.data = arrival.data;
  receive.options.has_data = arrival.Has(MessageFlags::kData);
  receive.exchange.owes_receipt = arrival.Has(MessageFlags::kReceipt);
  receive.exchange.other_half = arrival.send_id;
  receive.outcome.transport = arrival.transport;
  receive.outcome.message_size = size;
  receive.payload.length = std::min(size, receive.payload.size);
  return receive;
}

Op& Receives::CarvePart(Op& multi, uint64_t size) {
  OpMultiReceive& buffer = multi.multi_receive;
  Op& part = operations_.New(Operation::kReceive, multi.context);
  part.tagged = multi.tagged;
  part.report = multi.report;
  part.multi_receive.parent = &multi;
  part.payload.data = multi.payload.data + buffer.used;
  part.payload.size = std::min(size, multi.payload.size - buffer.used);
  buffer.used += part.payload.size;
  ++buffer.unfinished_messages;
  const Queue* queue = bindings_.Of(Operation::kReceive).queue;
  if (multi.payload.size - buffer.used < buffer.min_free ||
      (queue != nullptr && queue->size() >= kMaxEntriesOfMultiReceives)) {
    matchers_.Remove(multi);
    multi.AwaitEnd();
  }
  return part;
}

}  // namespace weft
