// The paths of short messages, which need no Op to send and little of one to receive. Whatever is
// unusual or wrong is left to the general paths, so nothing here makes an error.

#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

constexpr uint32_t kReceivesInCache = 4096;
constexpr uint8_t kTaggedWithData = MessageFlags::kTagged | MessageFlags::kData;

uintptr_t Bits(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

uint8_t FlagsOf(const SendOptions& options) {
  return (options.tag ? MessageFlags::kTagged : 0) | (options.data ? MessageFlags::kData : 0);
}

// A list has no single buffer, so the common case takes one test.
template <typename Void>
bool IsOnePiece(const BasicBuffers<Void>& buffers) {
  return buffers.single().data() != nullptr || (buffers.single().size() == 0 && !buffers.is_list());
}

}  // namespace

[[gnu::always_inline]] inline bool Engine::MaySendAtOnce(const PeerState& peer, bool tagged,
                                                         size_t size, const SendOptions& options,
                                                         bool report) const {
  // One branch for all of these.
  const bool obstacle = (hazards_ | Bits(options.trigger.counter) | Bits(peer.waiting.first()) |
                         static_cast<uintptr_t>(options.fence)) != 0;
  return !obstacle && size < quick_send_bound_[tagged] && peer.lost.ok() &&
         HasSendRoom(BindingOf(Operation::kSend), report, peer.unfinished_sends);
}

// A message of one cache line, to a local peer. It gives up on whatever would take a call.
template <uint8_t kFlags>
[[gnu::always_inline]] inline bool Engine::TrySendLine(PeerState& peer, const ConstBuffers& message,
                                                       const SendOptions& options) {
  const size_t size = message.single().size();
  constexpr bool kTagged = (kFlags & MessageFlags::kTagged) != 0;
  constexpr bool kHasData = (kFlags & MessageFlags::kData) != 0;
  constexpr size_t kHeadBytes = kHasData ? 16 : 8;
  LocalChannel* channel = peer.local;
  if (channel == nullptr || size > RingWriter::kLineBytes - kHeadBytes) return false;
  const Binding& binding = BindingOf(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  std::byte* room = channel->ReserveLine();
  if (room == nullptr || !IsOnePiece(message) || options.level > CompletionLevel::kTransmit ||
      !MaySendAtOnce(peer, kTagged, size, options, report) ||
      (report && (binding.queue->must_grow() || !IsIdentified(peer)))) [[unlikely]] {
    return false;
  }
  const std::array<uint64_t, 2> head = {kTagged ? options.tag.value_or(0) : 0,
                                        kHasData ? options.data.value_or(0) : 0};
  const std::byte* const bytes = message.single().data();
  std::memcpy(room, head.data(), kHeadBytes);
  CopyFewBytes(room + kHeadBytes, bytes, size);
  channel->CommitLine(room, MessageKind(kFlags), kHeadBytes + size);
  if (report) {
    Completion& entry = binding.queue->AppendWithoutGrowing(Operation::kSend);
    StartEntry(entry, Operation::kSend, options.context, &peer, kTagged, false);
    entry.size = entry.message_size = size;
    entry.tag = head[0];
  }
  Count(binding.counter, Transport::kShm, Operation::kSend, size);
  channel->OnSent();
  return true;
}

// Any message that travels whole.
[[gnu::noinline, gnu::flatten]] bool Engine::TrySendRecord(PeerState& peer,
                                                           const ConstBuffers& message,
                                                           const SendOptions& options) {
  const ConstBytes bytes(message.single().data(), message.single().size());
  const Binding& binding = BindingOf(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  const auto highest =
      peer.local != nullptr ? CompletionLevel::kTransmit : CompletionLevel::kInject;
  const uint64_t head[] = {options.tag.value_or(0), options.data.value_or(0)};
  if (!IsOnePiece(message) || options.level > highest ||
      !MaySendAtOnce(peer, options.tag.has_value(), bytes.size(), options, report) ||
      !peer.channel->TrySend(MessageKind(FlagsOf(options)), ToleratedByWholeMessage(bytes.size()),
                             std::as_bytes(std::span(head, options.data ? 2 : 1)), bytes))
      [[unlikely]] {
    return false;
  }
  if (report) {
    Completion& entry =
        NewEntry(*binding.queue, Operation::kSend, options.context, &peer, options.tag.has_value());
    entry.size = entry.message_size = bytes.size();
    entry.tag = head[0];
  }
  Count(binding.counter, peer.channel->transport(), Operation::kSend, bytes.size());
  return true;
}

[[gnu::flatten]] bool Engine::TrySend(Peer to, const ConstBuffers& message,
                                      const SendOptions& options) {
  PeerState* peer = Lookup(to);
  if (peer == nullptr) [[unlikely]] {
    return false;
  }
  bool sent = false;
  if (options.tag && options.data) {
    sent = TrySendLine<kTaggedWithData>(*peer, message, options);
  } else if (options.tag) {
    sent = TrySendLine<MessageFlags::kTagged>(*peer, message, options);
  } else if (!options.data) {
    sent = TrySendLine<0>(*peer, message, options);
  }
  return sent || TrySendRecord(*peer, message, options);
}

[[gnu::flatten]] bool Engine::TryReceive(const Buffers& into, const ReceiveOptions& options) {
  const bool tagged = options.tag.has_value();
  const bool report = BindingOf(Operation::kReceive).Reports(options.report, false);
  const Buffer buffer = into.single();
  const bool plain = (static_cast<uint64_t>(options.claim) | options.min_free |
                      Bits(options.trigger.counter)) == 0 &&
                     IsOnePiece(into) && (tagged || options.ignore == 0);
  if (!plain || !HasReceiveRoom(report, quick_receive_bound_[tagged])) [[unlikely]] {
    return false;
  }
  Peer from;
  if (std::bit_cast<uint64_t>(options.from) != 0) {
    PeerState* peer = Lookup(options.from);
    if (peer == nullptr || !peer->lost.ok()) [[unlikely]] {
      return false;
    }
    if (peer->local == nullptr || !peer->local->paired()) peer->channel->Watch();
    from = peer->handle;
    ++peer->unfinished_receives;
  }

  const uint64_t tag = options.tag.value_or(0);
  const uint64_t ignore = options.ignore;
  Op& receive = NewOp(Operation::kReceive, options.context);
  receive.peer = from;
  receive.tag = tag;
  receive.ignore = ignore;
  receive.buffer = buffer.data();
  receive.buffer_size = buffer.size();
  receive.stage = Op::Stage::kPosted;
  receive.tagged = tagged;
  receive.report = report;
  receive.plain = true;
  ++unfinished_receives_;
  Matcher& matcher = tagged ? matchers_[1] : matchers_[0];
  if (Unexpected* message = matcher.FindMessage(receive)) {
    matcher.RemoveMessage(*message);
    Consume(receive, *message);
    return true;
  }
  matcher.AddReceive(receive);
  if (unfinished_receives_ > kReceivesInCache) [[unlikely]] {
    matcher.IndexAll();
  }
  counters_.receive_queue_depth.Set(unfinished_receives_);
  return true;
}

// Delivers a message that the oldest receive takes whole, and returns as Dispatch does. Anything
// else it leaves alone.
template <uint8_t kFlags>
[[gnu::always_inline]] inline std::optional<bool> Engine::TryDeliver(PeerState& peer,
                                                                     Transport transport,
                                                                     ConstBytes record) {
  constexpr size_t kHeadBytes = (kFlags & MessageFlags::kData) != 0 ? 16 : 8;
  if (record.size() < kHeadBytes || !peer.lost.ok()) [[unlikely]] {
    return std::nullopt;
  }
  // The peer may change these words under us, which garbles only its own message.
  Arrival arrival{.flags = kFlags, .transport = transport};
  std::memcpy(&arrival.tag, record.data(), 8);
  std::memcpy(&arrival.data, record.data() + 8, kHeadBytes - 8);
  const ConstBytes message = record.subspan(kHeadBytes);
  // An untagged receive has the tag 0 and no mask, so it takes no malformed message.
  Matcher& matcher = matchers_[kFlags & MessageFlags::kTagged];
  Op* receive = matcher.FirstReceiveFor(peer.handle, arrival.tag);
  if (receive == nullptr || !receive->plain || message.size() > receive->buffer_size) [[unlikely]] {
    return std::nullopt;
  }
  const bool more = matcher.RemoveFirstReceive();
  DeliverPlainly(*receive, peer, arrival, message);
  return more;
}

[[gnu::always_inline]] inline bool Engine::DispatchQuickly(PeerState& peer, Transport transport,
                                                           RecordKind kind, ConstBytes record) {
  constexpr uint8_t kTagged = MessageFlags::kTagged;
  std::optional<bool> more;
  if (kind == MessageKind(kTagged)) {
    more = TryDeliver<kTagged>(peer, transport, record);
  } else if (kind == MessageKind(kTaggedWithData)) {
    more = TryDeliver<kTaggedWithData>(peer, transport, record);
  } else if (kind == MessageKind(0)) {
    more = TryDeliver<0>(peer, transport, record);
  }
  return more ? *more : Dispatch(peer, transport, kind, record);
}

[[gnu::flatten]] bool Engine::OnRecord(PeerState& peer, Transport transport, RecordKind kind,
                                       ConstBytes record) {
  return DispatchQuickly(peer, transport, kind, record);
}

[[gnu::noinline, gnu::flatten]] size_t Engine::Drain(LocalChannel& channel) {
  return channel.Drain(
      [this, &peer = channel.peer()](RecordKind kind, ConstBytes record) {
        return DispatchQuickly(peer, Transport::kShm, kind, record);
      },
      BatchLimit(LocalChannel::kBatchRecords));
}

// Delivers one-line messages of one kind for as long as the oldest receive takes each whole. Their
// entries go straight to the program, and the books are done once for all of them.
template <uint8_t kFlags>
[[gnu::noinline, gnu::flatten]] size_t Engine::DrainKindInto(LocalChannel& channel,
                                                             std::span<Completion> completions) {
  constexpr bool kHasData = (kFlags & MessageFlags::kData) != 0;
  constexpr size_t kHeadBytes = kHasData ? 16 : 8;
  OpList* receives = matchers_[kFlags & MessageFlags::kTagged].unindexed_receives();
  if (receives == nullptr) return 0;
  PeerState& peer = channel.peer();
  Op* receive = receives->first();
  Completion* entry = completions.data();
  const Completion* const end = entry + completions.size();
  uint64_t bytes = 0;
  const auto wanted = [&] { return receive != nullptr && entry != end; };
  const size_t count = channel.DrainLines(MessageKind(kFlags), wanted, [&](ConstBytes record) {
    // A record that is too short for its head gets a size that no line has.
    const size_t size = record.size() - kHeadBytes;
    // The peer may change the line under us, which garbles only its own message.
    uint64_t tag = 0;
    std::memcpy(&tag, record.data(), sizeof tag);
    if (size > RingMemory::kLineBytes || size > receive->buffer_size ||
        !Matcher::Takes(*receive, peer.handle, tag) || !receive->plain || !receive->report ||
        !entry->status.ok()) [[unlikely]] {
      return false;
    }
    StartEntry(*entry, Operation::kReceive, receive->context, &peer,
               (kFlags & MessageFlags::kTagged) != 0, kHasData);
    entry->size = entry->message_size = size;
    entry->tag = tag;
    entry->buffer = receive->buffer;
    if (kHasData) std::memcpy(&entry->data, record.data() + sizeof tag, 8);
    ++entry;
    bytes += size;
    CopyFewBytes(receive->buffer, record.data() + kHeadBytes, size);
    if (receive->peer.generation != 0) --peer.unfinished_receives;
    Op* next = std::exchange(receive->links, {}).next;
    ops_.Release(*std::exchange(receive, next));
    return true;
  });
  if (count == 0) return 0;
  receives->DropBefore(receive);
  unfinished_receives_ -= count;
  EndpointCounters::Traffic& traffic =
      counters_
          .traffic[static_cast<size_t>(Transport::kShm)][static_cast<size_t>(Operation::kReceive)];
  traffic.operations.Add(count);
  traffic.bytes.Add(bytes);
  return count;
}

[[gnu::always_inline]] inline size_t Engine::DrainInto(LocalChannel& channel,
                                                       std::span<Completion> completions) {
  constexpr uint8_t kTagged = MessageFlags::kTagged;
  if (!channel.peer().lost.ok()) return 0;
  Identify(channel.peer());
  const RecordKind kind = channel.NextKind();
  if (kind == MessageKind(kTagged)) return DrainKindInto<kTagged>(channel, completions);
  if (kind == MessageKind(kTaggedWithData))
    return DrainKindInto<kTaggedWithData>(channel, completions);
  return kind == MessageKind(0) ? DrainKindInto<0>(channel, completions) : 0;
}

[[gnu::flatten]] size_t Engine::PollAlone(Queue& queue, std::span<Completion> completions) {
  const Binding& receives = BindingOf(Operation::kReceive);
  size_t count = 0;
  size_t work = 0;
  for (LocalChannel* channel : paired_.polled()) {
    if (!channel->HasRecord()) continue;
    // No entry may pass one that is in the queue.
    const bool direct =
        queue.size() == 0 && receives.queue == &queue && receives.counter == nullptr;
    const size_t delivered = direct ? DrainInto(*channel, completions.subspan(count)) : 0;
    count += delivered;
    work += delivered != 0 ? delivered : Drain(*channel);
  }
  EndPass(work);
  CountPoll();
  if (queue.size() != 0) {
    count += queue.Take(completions.subspan(count));
  } else if (count == 0) {
    return 0;
  }
  PublishLevels();
  return count;
}

}  // namespace weft
