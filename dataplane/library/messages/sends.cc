#include "dataplane/library/messages/sends.h"

namespace weft {
namespace {

uint8_t FlagsOfSend(const Op& send) {
  return (send.tagged ? MessageFlags::kTagged : 0) |
         (send.options.has_data ? MessageFlags::kData : 0) |
         (send.options.level == CompletionLevel::kDelivery ? MessageFlags::kReceipt : 0);
}

}  // namespace

Op& MakeSend(Operations& operations, PeerState& peer, const ConstBuffers& message, uint64_t size,
             const SendOptions& options, bool report) {
  Op& send = operations.New(Operation::kSend, options.context);
  Direct(send, peer);
  send.tagged = options.tag.has_value();
  send.tag = options.tag.value_or(0);
  send.report = report;
  send.payload.SetBuffers(message);
  send.payload.length = send.outcome.message_size = size;
  send.options = {.data = options.data.value_or(0),
                  .level = options.level,
                  .has_data = options.data.has_value(),
                  .inject = options.inject,
                  .fence = options.fence};
  return send;
}

void Sends::Start(PeerState& peer, Op& send) {
  if (send.payload.length > inline_threshold_ && !send.payload.FindSources(regions_)) {
    return endings_.Fail(send, RegionNotWhole());
  }
  peer.waiting.PushBack(send);
  // Earlier sends get their chance too. Otherwise a stream that once found the channel full would
  // stand still until its program polls.
  while (!peer.waiting.empty() && peer.requests.empty() && SendFirst(peer)) continue;
  if (!peer.waiting.empty()) backlog_.AddStalled(peer);
}

bool Sends::SendFirst(PeerState& peer) {
  Op& send = *peer.waiting.first();
  const uint64_t length = send.payload.length;
  // Whoever injects expects the message to arrive without further polling.
  const size_t limit = send.options.inject ? kEagerLimit : inline_threshold_;
  if (length <= limit && peer.channel->pressure() <= ToleratedByWholeMessage(length)) {
    return SendWhole(peer, send);
  }
  // An envelope would leave the bytes in this process.
  return !send.options.leaves_now && SendEnvelope(peer, send);
}

bool Sends::SendWhole(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  const uint8_t flags = FlagsOfSend(send);
  uint64_t words[3] = {send.tag};
  size_t count = 1;
  if ((flags & MessageFlags::kData) != 0) words[count++] = send.options.data;
  if ((flags & MessageFlags::kReceipt) != 0) words[count++] = send.id;
  const ConstBytes head = std::as_bytes(std::span(words, count));
  // Injects must not keep replies and pieces from their credit, nor pile up for a peer in trouble.
  const bool keep = send.options.leaves_now && peer.replies.empty() && peer.streaming.empty() &&
                    (channel.connected() || peer.presence != PeerState::Presence::kDown);
  MutableBytes bytes(send.payload.data, send.payload.scattered() ? 0 : send.payload.length);
  if (send.payload.scattered()) {
    if (!keep && !channel.HasRoom(head.size() + send.payload.length)) return false;
    gathered_.resize(kEagerLimit);
    bytes = {gathered_.data(), send.payload.length};
    send.payload.CopyOut(0, bytes);
  }
  const auto put = keep ? &Channel::TryKeep : &Channel::TrySend;
  if (!(channel.*put)(MessageKind(flags), ToleratedByWholeMessage(bytes.size()), head, bytes)) {
    return false;
  }
  peer.waiting.Remove(send);
  send.outcome.transport = channel.transport();
  endings_.SucceedOnceSent(peer, send);
  return true;
}

bool Sends::SendEnvelope(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  if (channel.pressure() == Pressure::kStop || !channel.HasRoom(sizeof(Envelope))) return false;
  const Envelope envelope{.tag = send.tag,
                          .data = send.options.data,
                          .flags = FlagsOfSend(send),
                          .size = send.payload.length,
                          .send_id = send.id,
                          .loan = peer.mover->LendInPlace(send.payload, true).value_or(Loan{})};
  // This fails only if the peer has just closed, and then its loss fails the send.
  channel.TrySend(RecordKind::kEnvelope, Pressure::kStop, AsBytes(envelope), {});
  peer.waiting.Remove(send);
  send.outcome.transport = channel.transport();
  send.exchange.awaits_done = send.options.level == CompletionLevel::kDelivery;
  send.AwaitAcceptance(envelope.loan);
  return true;
}

}  // namespace weft
