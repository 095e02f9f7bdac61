#include "dataplane/gateway/bulk/copies.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "dataplane/memory/list_coding.h"

namespace weft::gateway {
namespace {

// How long a cancelled push or write waits to hear that the peer has stopped writing. Our own
// memory is released at once, so a peer that is cut off holds nobody up for longer.
constexpr Duration kCancelPatience = std::chrono::milliseconds(100);

void SendResult(PeerGateway& peer, RequestId request, ErrorCode error) {
  peer.SendSurely(AsBytes(ResultMessage{.error = error, .request = request}));
}

// Returns the peer that a command is for. If its route is stale, this answers it and returns null.
PeerGateway* AdmitCommand(Uplink& uplink, CommandId id, RouteId route) {
  if (!uplink.AcceptCommand()) return nullptr;
  if (const Route* found = uplink.routes().Find(route)) return &found->peer;
  uplink.FinishCommand(id, ErrorCode::kTryAgain);
  return nullptr;
}

std::optional<EarlyNotice> NoticeIn(ConstBytes tail) {
  EarlyNotice notice;
  return Take(tail, notice) ? std::optional(notice) : std::nullopt;
}

bool AskPeerToPull(const Copy& push) {
  const PushMessage message{.has_lists = static_cast<uint8_t>(push.lists != nullptr),
                            .is_transfer = static_cast<uint8_t>(push.is_transfer),
                            .continues = push.remote.continues,
                            .request = push.id(),
                            .grantor = push.remote.name[0],
                            .key = push.remote.name[1],
                            .offset = push.remote.offset,
                            .length = push.length(),
                            .extent = push.remote.extent};
  if (push.uplink == nullptr) return push.peer->Send(PeerGateway::kGateway, AsBytes(message));
  // Within a shard, the pull shares the push's lists.
  const bool sends_lists = push.lists != nullptr && !push.peer->is_loopback();
  if ((!sends_lists || SendLists(*push.peer, *push.uplink, push.id(), push.lists->source,
                                 push.lists->destination)) &&
      push.peer->Send(push.uplink->id(), AsBytes(message),
                      push.notice ? AsBytes(*push.notice) : ConstBytes())) {
    return true;
  }
  if (sends_lists) push.peer->SendSurely(AsBytes(ListDoneMessage{.request = push.id()}));
  return false;
}

// `lists` is null if there was no room for them.
ErrorCode AttachLists(Copy& copy, CopyListsPtr lists) {
  if (lists == nullptr) return ErrorCode::kTryAgain;
  if (!lists->Cover(copy.length())) return ErrorCode::kOutOfRange;
  copy.lists = std::move(lists);
  // A push's own gateway has the list of its source, and is only asked for bytes by position.
  if (copy.kind == Copy::Kind::kPull && copy.origin == Copy::Origin::kEndpoint &&
      copy.source_list() != nullptr) {
    copy.remote.is_listed = 1;
    copy.remote.extent = std::max(copy.remote.extent, copy.source_list()->end());
  }
  return ErrorCode::kOk;
}

}  // namespace

bool Copies::Write(Uplink& uplink, const WriteCommand& command, ConstBytes body) {
  const size_t size = body.size() - command.strides * sizeof(Stride);
  if (command.strides > kMaxInlineStrides || size > kMaxInlineWrite) return false;
  PeerGateway* peer = AdmitCommand(uplink, command.id, command.route);
  if (peer == nullptr) return true;
  const Copy& write = Add({.kind = Copy::Kind::kWrite,
                           .started = true,
                           .peer = peer,
                           .uplink = &uplink,
                           .request = command.id});
  const WriteMessage message{.strides = command.strides,
                             .request = write.id(),
                             .grantor = command.remote_endpoint,
                             .key = command.remote_key,
                             .offset = command.remote_offset,
                             .length = size};
  if (peer->Send(uplink.id(), AsBytes(message), body)) {
    uplink.stats.bytes_sent += size;
  } else {
    End(write.id(), ErrorCode::kTryAgain);
  }
  return true;
}

void Copies::OnWrite(PeerGateway& peer, const WriteMessage& message, ConstBytes body) {
  const ErrorCode error = Store(peer, message, body);
  statistics_.CountRefusal(peer, message.request, message.grantor, error);
  SendResult(peer, message.request, error);
}

ErrorCode Copies::Store(const PeerGateway& peer, const WriteMessage& message, ConstBytes body) {
  RangeList::Cursor ranges(0, body.size());
  uint64_t extent = body.size();
  if (message.strides != 0) {
    written_.Clear();
    if (!DecodeStrides(body, message.strides, written_) || written_.size() != body.size()) {
      return ErrorCode::kOutOfRange;
    }
    ranges = written_.At(0);
    extent = written_.end();
  }
  const CheckedRange to = ranges_.Resolve(
      peer.fabric().id, {message.grantor, message.key, message.offset, extent}, Access::kWrite);
  if (!to.ok()) return to.error;
  if (by_read_.MayStillWrite({to.data, extent})) return ErrorCode::kTryAgain;
  // A program that watches its region must not see this write before an earlier one.
  std::atomic_thread_fence(std::memory_order_release);
  const ErrorCode error = regions_.Touch(to, [&] { ranges.Scatter(to.data, body); });
  if (error == ErrorCode::kOk) statistics_.CountReceived(peer, message.grantor, body.size());
  return error;
}

void Copies::Push(Uplink& uplink, const CopyCommand& command, ConstBytes tail) {
  std::optional<EarlyNotice> notice = NoticeIn(tail);
  if (notice) notice->writer = uplink.id();
  SubmitCommand(Copy::Kind::kPush, uplink, command, notice);
}

void Copies::Pull(Uplink& uplink, const CopyCommand& command) {
  SubmitCommand(Copy::Kind::kPull, uplink, command, std::nullopt);
}

void Copies::SubmitCommand(Copy::Kind kind, Uplink& uplink, const CopyCommand& command,
                           const std::optional<EarlyNotice>& notice) {
  CopyListsPtr lists = command.has_lists != 0 ? lists_.Take(uplink) : nullptr;
  PeerGateway* peer = AdmitCommand(uplink, command.id, command.route);
  if (peer == nullptr) return;
  // Only gateways may name a push as their source, and a loan can only be read.
  const bool names_loan = command.remote_endpoint != 0 && !IsGrantKey(command.remote_key);
  if (command.remote_endpoint == kPushSource || (kind == Copy::Kind::kPush && names_loan)) {
    return uplink.FinishCommand(command.id, ErrorCode::kInvalidKey);
  }
  Copy& copy = Add({.kind = kind,
                    .peer = peer,
                    .uplink = &uplink,
                    .request = command.id,
                    .local_key = command.local_key,
                    .local_offset = command.local_offset,
                    .remote = {.name = {command.remote_endpoint, command.remote_key},
                               .offset = command.remote_offset,
                               .length = command.length,
                               .extent = command.remote_extent,
                               .continues = command.continues},
                    .notice = notice});
  const ErrorCode error =
      command.has_lists != 0 ? AttachLists(copy, std::move(lists)) : ErrorCode::kOk;
  error == ErrorCode::kOk ? Start(copy) : End(copy.id(), error);
}

void Copies::OnPush(PeerGateway& peer, const PushMessage& message, ConstBytes tail) {
  const std::optional<EarlyNotice> notice = NoticeIn(tail);
  if (const auto result = notice ? landed_writes_.ResultOfRepeat(peer, *notice) : std::nullopt) {
    lists_.Drop(peer, message.request);
    return SendResult(peer, message.request, *result);
  }
  Copy& copy = Add({.kind = Copy::Kind::kPull,
                    .origin = Copy::Origin::kPeer,
                    .is_transfer = message.is_transfer != 0,
                    .peer = &peer,
                    .request = message.request,
                    .grantor = message.grantor,
                    .local_key = message.key,
                    .local_offset = message.offset,
                    .local_extent = message.extent,
                    .remote = {.name = {kPushSource, message.request},
                               .length = message.length,
                               .continues = message.continues},
                    .notice = notice});
  if (message.has_lists == 0) return Start(copy);
  const Copy* own_push = peer.is_loopback() ? table_.Find(message.request) : nullptr;
  const ErrorCode error =
      AttachLists(copy, own_push != nullptr ? own_push->lists : lists_.Take(peer, message.request));
  error == ErrorCode::kOk ? Start(copy) : End(copy.id(), error);
}

RequestId Copies::Transfer(PeerGateway& peer, const RegionCopy& transfer, Done done) {
  const bool pulls = transfer.direction == RegionCopy::Direction::kPull;
  Copy& copy = Add({.kind = pulls ? Copy::Kind::kPull : Copy::Kind::kPush,
                    .origin = Copy::Origin::kService,
                    .is_transfer = true,
                    .peer = &peer,
                    .local_key = transfer.local_key,
                    .local_offset = transfer.local_offset,
                    .remote = {.name = {kRegionSource, transfer.remote_key},
                               .offset = transfer.remote_offset,
                               .length = transfer.length}});
  const RequestId id = copy.id();
  callbacks_[id] = std::move(done);
  peer.Hold();
  if (peer.up()) Start(copy);
  return id;
}

Copy& Copies::Add(Copy copy) {
  copy.peer->AwaitAnswer();
  return table_.Add(std::move(copy));
}

void Copies::Start(Copy& copy) {
  copy.started = true;
  const CheckedRange local = ranges_.LocalRange(copy);
  if (!local.ok()) return End(copy.id(), local.error);
  if (copy.kind == Copy::Kind::kPull && by_read_.MayStillWrite({local.data, copy.local_bytes()})) {
    return End(copy.id(), ErrorCode::kTryAgain);
  }
  copy.share = PayerOf(copy, local);
  if (copy.kind == Copy::Kind::kPush && copy.IsWorthReading()) {
    leases_.SendAhead(*copy.peer, {.name = {kPushSource, copy.id()}, .length = copy.local_bytes()},
                      copy.SourceCursor(0), copy.length());
  }
  const auto suits = [&](const PullMethod* method) { return method->Suits(copy); };
  const bool accepted = copy.kind == Copy::Kind::kPush
                            ? AskPeerToPull(copy)
                            : (*std::ranges::find_if(methods_, suits))->Start(copy, local);
  if (!accepted) End(copy.id(), ErrorCode::kTryAgain);
}

const SharePtr& Copies::PayerOf(const Copy& copy, const CheckedRange& local) {
  if (copy.uplink != nullptr) return copy.uplink->share();
  // Within a shard, a write counts against the writer, not against the domain that it writes to.
  if (copy.origin == Copy::Origin::kPeer && copy.peer->is_loopback()) {
    if (const Copy* push = table_.Find(copy.request)) return push->share;
  }
  return local.region->share;
}

void Copies::ResumePull(RequestId pull) {
  const Copy& copy = table_.At(pull);
  copy.method->Resume(copy);
}

void Copies::RequestTurn(RequestId pull, uint64_t bytes) {
  const Copy& copy = table_.At(pull);
  copy.peer->SendSurely(AsBytes(TurnWantedMessage{.request = pull,
                                                  .endpoint = copy.remote.name[0],
                                                  .key = copy.remote.name[1],
                                                  .offset = copy.remote.offset,
                                                  .length = bytes}));
}

void Copies::OnPullEnded(RequestId id, ErrorCode error) {
  table_.At(id).method = nullptr;
  End(id, error);
}

void Copies::OnResult(const PeerGateway& peer, const ResultMessage& message) {
  const Copy* copy = table_.Find(message.request);
  if (copy == nullptr || copy->peer != &peer) return;
  if (copy->kind != Copy::Kind::kPull) return End(message.request, VettedResult(message.error));
  // Only a pull that waits for its list to arrive asks for an answer.
  if (copy->method != nullptr) copy->method->OnListArrived(*copy);
}

void Copies::End(RequestId id, ErrorCode error, const Status& cause) {
  const Copy copy = table_.Remove(id);
  PeerGateway& peer = *copy.peer;
  if (pacer_.OnEnded(id)) peer.SendSurely(AsBytes(TurnWantedMessage{.request = id}));
  peer.StopAwaitingAnswer();
  if (copy.cancelled && error != ErrorCode::kOk) error = ErrorCode::kCancelled;
  Count(copy, error);
  if (copy.kind == Copy::Kind::kPull) {
    by_read_.OnCopyEnded(copy);
    if (copy.notice && error == ErrorCode::kOk) {
      landed_writes_.OnLanded(peer, *copy.notice, copy.length());
    }
  }

  // The report promises that the copy's memory is left alone from then on. So it waits for a method
  // that is still at work, and for the leases through which the peer may be reading a push.
  const bool may_be_leased = copy.kind == Copy::Kind::kPush && !leases_.empty();
  if (copy.method == nullptr && !may_be_leased) [[likely]] {
    if (copy.uplink != nullptr) return copy.uplink->FinishCommand(copy.request, error);
    if (copy.origin == Copy::Origin::kPeer) return SendResult(peer, copy.request, error);
  }
  if (copy.origin == Copy::Origin::kService) peer.Release();
  const Pending report = WhenReleased(DeferredReport(copy, error, cause));
  if (copy.method != nullptr) copy.method->Abort(copy, report);
  if (may_be_leased) leases_.RecallPush(id, report);
}

std::function<void()> Copies::DeferredReport(const Copy& copy, ErrorCode error,
                                             const Status& cause) {
  const PeerGateway& peer = *copy.peer;
  switch (copy.origin) {
    case Copy::Origin::kEndpoint:
      return [this, endpoint = copy.uplink->id(), command = copy.request, error] {
        if (Uplink* uplink = uplinks_.FindAny(endpoint)) uplink->FinishCommand(command, error);
      };
    case Copy::Origin::kPeer:
      return [this, fabric = peer.fabric().id, address = peer.route(), route = peer.route_id(),
              request = copy.request, error] {
        PeerGateway* asker = peers_.Find(fabric, address);
        if (asker != nullptr && asker->route_id() == route) SendResult(*asker, request, error);
      };
    case Copy::Origin::kService:
      break;
  }
  const Status status = cause.ok() ? DescribeResult(peer.address(), error) : cause;
  return [this, id = copy.id(), status] { callbacks_.extract(id).mapped()(status); };
}

void Copies::Count(const Copy& copy, ErrorCode error) {
  PeerGateway& peer = *copy.peer;
  if (error != ErrorCode::kOk) {
    if (copy.origin != Copy::Origin::kPeer) return;
    // A push may have failed at its source, which is no refusal of ours.
    const ErrorCode ours = ranges_.LocalRange(copy).error;
    return statistics_.CountRefusedPart(peer, copy.request, copy.grantor, copy.local_key,
                                        copy.remote.continues != 0, ours);
  }
  const bool pulled = copy.kind == Copy::Kind::kPull;
  if (pulled && copy.uplink != nullptr) copy.uplink->stats.bytes_received += copy.length();
  if (copy.grantor != 0) statistics_.CountReceived(peer, copy.grantor, copy.length());
  if (!copy.is_transfer) return;
  statistics_.CountTransfer(peer, ranges_.LocalRange(copy, 0, 0),
                            pulled ? Operation::kWrite : Operation::kRead, copy.length());
  // The source cannot tell a transfer's pull from any other, so it is told for its own metrics.
  if (pulled && copy.origin == Copy::Origin::kService) {
    peer.SendSurely(AsBytes(PulledMessage{
        .key = copy.remote.name[1], .offset = copy.remote.offset, .length = copy.length()}));
  }
}

void Copies::OnPulled(const PeerGateway& peer, const PulledMessage& message) {
  const CheckedRange source = regions_.Resolve(peer.fabric().id, message.key, message.offset,
                                               message.length, Access::kRead);
  statistics_.CountTransfer(peer, source, Operation::kRead, message.length);
}

void Copies::Cancel(Instant now, Uplink& uplink, CommandId id) {
  Cancel(now, table_.FindRequest(&uplink, id));
}

void Copies::Cancel(Instant now, RequestId id) {
  Copy* copy = table_.Find(id);
  if (copy == nullptr || copy->cancelled) return;
  if (!copy->started || copy->kind == Copy::Kind::kPull) return End(id, ErrorCode::kCancelled);
  copy->cancelled = true;
  copy->peer->SendSurely(AsBytes(CancelMessage{.request = id}));
  cancel_deadlines_.emplace_back(now + kCancelPatience, id);
}

void Copies::OnCancel(const PeerGateway& peer, const CancelMessage& message) {
  if (const RequestId id = table_.FindRequest(&peer, message.request)) {
    End(id, ErrorCode::kCancelled);
  }
}

size_t Copies::EndOverdueCancels(Instant now) {
  size_t work = 0;
  for (; !cancel_deadlines_.empty(); cancel_deadlines_.pop_front()) {
    const auto [deadline, id] = cancel_deadlines_.front();
    if (table_.Find(id) == nullptr) continue;
    if (deadline > now) break;
    End(id, ErrorCode::kCancelled);
    ++work;
  }
  return work;
}

void Copies::EndPushesIntoWithdrawnGrants(EndpointId grantor) {
  for (const RequestId id : table_.Where([&](auto& copy) { return copy.grantor == grantor; })) {
    const ErrorCode error = ranges_.CheckDestination(table_.At(id));
    if (error != ErrorCode::kOk) End(id, error);
  }
}

void Copies::Retire(const Uplink& uplink) {
  lists_.DropAllOf(&uplink);
  if (table_.empty()) return;
  for (const RequestId id : table_.Where([&](auto& copy) { return copy.uplink == &uplink; })) {
    if (const Copy& copy = table_.At(id); copy.kind == Copy::Kind::kPush && !copy.cancelled) {
      copy.peer->SendSurely(AsBytes(CancelMessage{.request = id}));
    }
    End(id, ErrorCode::kCancelled);
  }
  for (const RequestId id : table_.Where([&](auto& copy) { return copy.grantor == uplink.id(); })) {
    End(id, ErrorCode::kPeerGone);
  }
}

void Copies::FailAll(const Status& cause) {
  for (const RequestId id : table_.Where([](auto& /*copy*/) { return true; })) {
    End(id, ErrorCode::kTryAgain, cause);
  }
}

void Copies::OnRouteUp(const PeerGateway& peer) {
  if (!peer.awaits_answers()) return;
  for (const RequestId id : table_.Where([&](auto& copy) { return copy.peer == &peer; })) {
    Start(table_.At(id));
  }
}

void Copies::OnRouteDown(const PeerGateway& peer, const Status& cause) {
  lists_.DropAllOf(&peer);
  if (!peer.awaits_answers()) return;
  for (const RequestId id : table_.Where([&](auto& copy) { return copy.peer == &peer; })) {
    End(id, ErrorCode::kTryAgain, cause);
  }
}

}  // namespace weft::gateway
