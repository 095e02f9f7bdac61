#include "dataplane/library/messages/sends.h"

#include <algorithm>

#include "dataplane/library/messages/rendezvous.h"

namespace weft {
namespace {

uint8_t FlagsOfSend(const Op& send) {
  return (send.tagged ? MessageFlags::kTagged : 0) |
         (send.options.has_data ? MessageFlags::kData : 0) |
         (send.options.level == CompletionLevel::kDelivery ? MessageFlags::kReceipt : 0);
}

MessageHead HeadOf(const Op& send) {
  return {send.tag, send.options.data, send.id, send.payload.length};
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
  if (peer.channel->pressure() <= ToleratedByWholeMessage(length)) {
    if (length <= limit) return SendWhole(peer, send);
    // A fabric that lowers its threshold wants no longer message to come unasked.
    if (limit == kEagerLimit && length <= kMaxWholeMessage &&
        !peer.mover->PrefersLoan(send.payload)) {
      const Channel::Fit fit = peer.channel->FitOf(length);
      if (fit == Channel::Fit::kNow) SendInParts(peer, send);
      if (fit != Channel::Fit::kAsEnvelope) return fit == Channel::Fit::kNow;
    }
  }
  // An envelope would leave the bytes in this process.
  return !send.options.leaves_now && SendEnvelope(peer, send);
}

std::optional<ConstBytes> Sends::BytesOf(Payload& payload, uint64_t offset, size_t size) {
  // A region is checked after its last byte has been copied, and before that byte leaves.
  const bool needs_check = payload.region != nullptr && offset + size == payload.length;
  if (!payload.scattered() && !needs_check) return ConstBytes(payload.data + offset, size);
  gathered_.resize(kPartBytes);
  if (!payload.CopyOut(offset, {gathered_.data(), size})) return std::nullopt;
  return ConstBytes(gathered_.data(), size);
}

bool Sends::SendWhole(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  const uint8_t flags = FlagsOfSend(send);
  const size_t size = send.payload.length;
  // Injects must not keep replies and pieces from their credit, nor pile up for a peer in trouble.
  const bool keep = send.options.leaves_now && peer.replies.empty() && peer.streaming.empty() &&
                    (channel.connected() || peer.presence != PeerState::Presence::kDown);
  if (send.payload.scattered() && !keep && !channel.HasRoom(MessageHead::BytesFor(flags) + size)) {
    return false;
  }
  const std::optional<ConstBytes> bytes = BytesOf(send.payload, 0, size);
  if (!bytes) {
    endings_.Fail(send, RegionNotWhole());
    return true;
  }
  std::byte head[MessageHead::kMaxBytes];
  const auto put = keep ? &Channel::TryKeep : &Channel::TrySend;
  if (!(channel.*put)(MessageKind(flags), ToleratedByWholeMessage(size),
                      HeadOf(send).Write(flags, head), *bytes)) {
    return false;
  }
  OnSentWhole(peer, send);
  return true;
}

void Sends::SendInParts(PeerState& peer, Op& send) {
  const uint64_t length = send.payload.length;
  const uint8_t flags = FlagsOfSend(send) | (length > kPartBytes ? MessageFlags::kInParts : 0);
  for (uint64_t done = 0; done < length; done += kPartBytes) {
    const std::optional<ConstBytes> part =
        BytesOf(send.payload, done, std::min<uint64_t>(kPartBytes, length - done));
    if (done != 0) {
      peer.channel->SendPart(RecordKind::kPart, {}, part.value_or(ConstBytes()));
    } else if (std::byte head[MessageHead::kMaxBytes]; part) {
      peer.channel->SendPart(MessageKind(flags), HeadOf(send).Write(flags, head), *part);
    }
    if (!part) return endings_.Fail(send, RegionNotWhole());
  }
  OnSentWhole(peer, send);
}

void Sends::OnSentWhole(PeerState& peer, Op& send) {
  peer.waiting.Remove(send);
  send.outcome.transport = peer.channel->transport();
  endings_.SucceedOnceSent(peer, send);
}

bool Sends::SendEnvelope(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  if (channel.pressure() == Pressure::kStop || !channel.HasRoom(sizeof(Envelope))) return false;
  const Envelope envelope{.tag = send.tag,
                          .data = send.options.data,
                          .flags = FlagsOfSend(send),
                          .size = send.payload.length,
                          .send_id = send.id,
                          .loan = LendForEnvelope(peer, send.payload)};
  // This fails only if the peer has just closed, and then its loss fails the send.
  channel.TrySend(RecordKind::kEnvelope, Pressure::kStop, AsBytes(envelope), {});
  peer.waiting.Remove(send);
  send.outcome.transport = channel.transport();
  send.exchange.awaits_done = send.options.level == CompletionLevel::kDelivery;
  send.AwaitAcceptance(envelope.loan);
  return true;
}

}  // namespace weft
