#include "dataplane/library/messages/receive_calls.h"

#include "dataplane/base/check.h"

namespace weft {
namespace {

Status CheckReceiveOptions(const Buffers& into, const ReceiveOptions& options) {
  const char* trouble = nullptr;
  if (!options.tag && options.ignore != 0 && options.claim == Claim::kNone) {
    trouble = "a receive with an ignore mask needs a tag";
  } else if (options.min_free != 0 && into.pieces().size() != 1) {
    trouble = "a multi-receive takes one buffer, not a list";
  } else if (options.claim != Claim::kNone &&
             (options.min_free != 0 || options.trigger.counter != nullptr)) {
    trouble = "the receive of a claimed message cannot be a multi-receive or have a trigger";
  }
  return trouble == nullptr ? Status() : Status(ErrorCode::kInvalidArgument, trouble);
}

}  // namespace

Peer ReceiveCalls::OwnHandle(Peer peer) {
  const PeerState* state = peers_.Lookup(peer);
  return state != nullptr ? state->handle : peer;
}

Unexpected* ReceiveCalls::FindMessage(Peer from, std::optional<uint64_t> tag, uint64_t ignore) {
  return matchers_[tag.has_value()].FindMessage(
      {.peer = from, .tag = tag.value_or(0), .ignore = ignore});
}

Result<Op*> ReceiveCalls::Receive(const Buffers& into, const ReceiveOptions& options) {
  WEFT_RETURN_IF_ERROR(close_state_.CheckOpen());
  const bool report = bindings_.Of(Operation::kReceive).Reports(options.report, false);
  if (!operations_.HasReceiveRoom(bindings_, report, receive_places_)) {
    return operations_.WhyFull(bindings_, Operation::kReceive, report);
  }
  Unexpected* claimed = nullptr;
  if (options.claim != Claim::kNone) {
    WEFT_ASSIGN_OR_RETURN(claimed, unexpected_.FindClaim(options.claim));
  }
  const bool tagged =
      claimed != nullptr ? claimed->arrival.Has(MessageFlags::kTagged) : options.tag.has_value();
  WEFT_RETURN_IF_ERROR(permits_.CheckCall(Operation::kReceive, tagged, false));
  WEFT_RETURN_IF_ERROR(TotalSize(into).status());
  WEFT_RETURN_IF_ERROR(CheckReceiveOptions(into, options));
  const Peer from = claimed != nullptr ? kAnyPeer : OwnHandle(options.from);
  // What a lost peer sent can still be received.
  if (from != kAnyPeer && FindMessage(from, options.tag, options.ignore) == nullptr) {
    WEFT_RETURN_IF_ERROR(peers_.CheckAlive(options.from));
  }

  Op& receive = operations_.New(Operation::kReceive, options.context);
  operations_.TakeReceivePlace();
  receive.peer = from;
  if (PeerState* peer = peers_.Find(from)) ++peer->unfinished_receives;
  receive.tagged = tagged;
  receive.tag = options.tag.value_or(0);
  receive.ignore = options.ignore;
  receive.report = report;
  receive.payload.SetBuffers(into);
  receive.multi = options.min_free != 0;
  receive.multi_receive.min_free = options.min_free;
  receive.plain = !receive.multi && !receive.payload.scattered() &&
                  options.trigger.counter == nullptr && claimed == nullptr;
  if (claimed == nullptr) return &receive;
  unexpected_.RemoveClaim(options.claim);
  receives_.Consume(receive, *claimed);
  return static_cast<Op*>(nullptr);
}

Status ReceiveCalls::CheckPeek(const PeekOptions& options) const {
  WEFT_RETURN_IF_ERROR(permits_.CheckCall(Operation::kReceive, options.tag.has_value(), true));
  if (options.tag || options.ignore == 0) return {};
  return {ErrorCode::kInvalidArgument, "a peek with an ignore mask needs a tag"};
}

std::optional<MessageInfo> ReceiveCalls::Peek(const PeekOptions& options) {
  Unexpected* message = FindMessage(OwnHandle(options.from), options.tag, options.ignore);
  if (message == nullptr) return std::nullopt;
  const Arrival& arrival = message->arrival;
  const std::optional<Envelope> envelope = EnvelopeOf(*message);
  MessageInfo info{.size = envelope ? envelope->size : message->stored_bytes,
                   .tag = arrival.tag,
                   .peer = arrival.peer};
  if (arrival.Has(MessageFlags::kData)) info.data = arrival.data;
  if (PeerState* peer = peers_.Find(arrival.peer)) {
    peers_.Identify(*peer);
    info.peer = peer->shown;
    info.user_id = peer->user_id;
  }
  message->peeked = true;
  if (options.then == PeekOptions::Then::kLeave) return info;
  matchers_[options.tag.has_value()].RemoveMessage(*message);
  if (options.then == PeekOptions::Then::kDiscard) {
    receives_.Drop(*message);
  } else {
    info.claim = Claim{operations_.NextSerial()};
    unexpected_.AddClaim(info.claim, *message);
  }
  return info;
}

Status ReceiveCalls::Discard(Claim claim) {
  WEFT_RETURN_IF_ERROR(close_state_.CheckOpen());
  WEFT_ASSIGN_OR_RETURN(Unexpected* const message, unexpected_.FindClaim(claim));
  unexpected_.RemoveClaim(claim);
  receives_.Drop(*message);
  return {};
}

}  // namespace weft
