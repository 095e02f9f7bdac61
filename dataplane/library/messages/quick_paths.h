#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/core/permits.h"
#include "dataplane/library/messages/receives.h"

namespace weft {

// The whole path of a short message, which needs no Op to send and little of one to receive.
// Whatever is unusual or wrong is declined and left to the general paths, so nothing here fails.
//
// It has no state. Made where it is used and inlined there, it costs no indirection either.
struct QuickPaths {
  static constexpr uint8_t kTagged = MessageFlags::kTagged;
  static constexpr uint8_t kTaggedWithData = MessageFlags::kTagged | MessageFlags::kData;

  // Sends a message that fits one cache line to a local peer.
  bool TrySendLine(PeerState& peer, const ConstBuffers& message, const SendOptions& options) const;
  // Sends any message that travels whole.
  bool TrySendRecord(PeerState& peer, const ConstBuffers& message,
                     const SendOptions& options) const;

  enum class Received : uint8_t { kDeclined, kPosted, kMatched };
  Received TryReceive(const Buffers& into, const ReceiveOptions& options) const;

  // Delivers a message if the oldest receive takes it whole, and says whether receives are left.
  std::optional<bool> TryDeliver(PeerState& peer, Transport transport, RecordKind kind,
                                 ConstBytes record) const;
  // Delivers one-line messages of one kind for as long as the oldest receive takes each whole.
  // Their entries go straight to the program, and are counted once for all. The channel's peer must
  // be alive and identified.
  template <uint8_t kFlags>
  size_t DrainLinesInto(LocalChannel& channel, std::span<Completion> completions) const;

  const Bindings& bindings;
  const Permits& permits;
  const Ordering& ordering;
  Operations& operations;
  Peers& peers;
  Reports& reports;
  Matchers& matchers;
  Receives& receives;

 private:
  static uintptr_t Bits(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
  // A list has no single buffer, so the common case takes one test.
  template <typename Void>
  static bool IsOnePiece(const BasicBuffers<Void>& buffers) {
    return buffers.single().data() != nullptr ||
           (buffers.single().size() == 0 && !buffers.is_list());
  }

  bool MaySendAtOnce(const PeerState& peer, bool tagged, size_t size, const SendOptions& options,
                     bool report) const;
  template <uint8_t kFlags>
  bool TrySendLineOf(PeerState& peer, const ConstBuffers& message,
                     const SendOptions& options) const;
  template <uint8_t kFlags>
  std::optional<bool> TryDeliverOf(PeerState& peer, Transport transport, ConstBytes record) const;
};

[[gnu::always_inline]] inline bool QuickPaths::MaySendAtOnce(const PeerState& peer, bool tagged,
                                                             size_t size,
                                                             const SendOptions& options,
                                                             bool report) const {
  // Joining the bits spends one branch on four conditions.
  const bool obstacle = (ordering.hazards() | Bits(options.trigger.counter) |
                         Bits(peer.waiting.first()) | static_cast<uintptr_t>(options.fence)) != 0;
  return !obstacle && size < permits.quick_send_bound(tagged) && peer.lost.ok() &&
         operations.HasSendRoom(bindings, bindings.Of(Operation::kSend), report,
                                peer.unfinished_sends);
}

[[gnu::always_inline]] inline bool QuickPaths::TrySendLine(PeerState& peer,
                                                           const ConstBuffers& message,
                                                           const SendOptions& options) const {
  if (options.tag && options.data) return TrySendLineOf<kTaggedWithData>(peer, message, options);
  if (options.tag) return TrySendLineOf<kTagged>(peer, message, options);
  return !options.data && TrySendLineOf<0>(peer, message, options);
}

template <uint8_t kFlags>
[[gnu::always_inline]] inline bool QuickPaths::TrySendLineOf(PeerState& peer,
                                                             const ConstBuffers& message,
                                                             const SendOptions& options) const {
  const size_t size = message.single().size();
  constexpr bool kIsTagged = (kFlags & MessageFlags::kTagged) != 0;
  constexpr bool kHasData = (kFlags & MessageFlags::kData) != 0;
  constexpr size_t kHeadBytes = MessageHead::BytesFor(kFlags);
  LocalChannel* channel = peer.local;
  if (channel == nullptr || size > RingWriter::kLineBytes - kHeadBytes) return false;
  const Binding& binding = bindings.Of(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  std::byte* room = channel->ReserveLine();
  if (room == nullptr || !IsOnePiece(message) || options.level > CompletionLevel::kTransmit ||
      !MaySendAtOnce(peer, kIsTagged, size, options, report) ||
      (report && (binding.queue->must_grow() || !peers.IsIdentified(peer)))) [[unlikely]] {
    return false;
  }
  const MessageHead head{.tag = kIsTagged ? options.tag.value_or(0) : 0,
                         .data = kHasData ? options.data.value_or(0) : 0};
  const std::byte* const bytes = message.single().data();
  head.Write(kFlags, room);
  CopyFewBytes(room + kHeadBytes, bytes, size);
  channel->CommitLine(room, MessageKind(kFlags), kHeadBytes + size);
  if (report) {
    Completion& entry = binding.queue->AppendWithoutGrowing(Operation::kSend);
    reports.StartEntry(entry, Operation::kSend, options.context, &peer, kIsTagged, false);
    entry.size = entry.message_size = size;
    entry.tag = head.tag;
  }
  reports.Count(binding.counter, Transport::kShm, Operation::kSend, size);
  channel->OnSent();
  return true;
}

[[gnu::always_inline]] inline bool QuickPaths::TrySendRecord(PeerState& peer,
                                                             const ConstBuffers& message,
                                                             const SendOptions& options) const {
  const ConstBytes bytes(message.single().data(), message.single().size());
  const Binding& binding = bindings.Of(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  const bool tagged = options.tag.has_value();
  const uint8_t flags = (tagged ? kTagged : 0) | (options.data ? MessageFlags::kData : 0);
  // A record is transmitted as soon as it is in a local peer's ring.
  const auto highest =
      peer.local != nullptr ? CompletionLevel::kTransmit : CompletionLevel::kInject;
  const MessageHead head{.tag = options.tag.value_or(0), .data = options.data.value_or(0)};
  std::byte words[MessageHead::kMaxBytes];
  if (!IsOnePiece(message) || options.level > highest ||
      !MaySendAtOnce(peer, tagged, bytes.size(), options, report) ||
      !peer.channel->TrySend(MessageKind(flags), ToleratedByWholeMessage(bytes.size()),
                             head.Write(flags, words), bytes)) [[unlikely]] {
    return false;
  }
  if (report) {
    Completion& entry =
        reports.NewEntry(*binding.queue, Operation::kSend, options.context, &peer, tagged);
    entry.size = entry.message_size = bytes.size();
    entry.tag = head.tag;
  }
  reports.Count(binding.counter, peer.channel->transport(), Operation::kSend, bytes.size());
  return true;
}

[[gnu::always_inline]] inline QuickPaths::Received QuickPaths::TryReceive(
    const Buffers& into, const ReceiveOptions& options) const {
  // Past this many, the older receives would have left the cache before a message indexed them.
  constexpr uint32_t kReceivesInCache = 4096;
  const bool tagged = options.tag.has_value();
  const bool report = bindings.Of(Operation::kReceive).Reports(options.report, false);
  const Buffer buffer = into.single();
  const bool plain = (static_cast<uint64_t>(options.claim) | options.min_free |
                      Bits(options.trigger.counter)) == 0 &&
                     IsOnePiece(into) && (tagged || options.ignore == 0);
  if (!plain || !operations.HasReceiveRoom(bindings, report, permits.quick_receive_bound(tagged)))
      [[unlikely]] {
    return Received::kDeclined;
  }
  Peer from;
  if (std::bit_cast<uint64_t>(options.from) != 0) {
    PeerState* peer = peers.Lookup(options.from);
    if (peer == nullptr || !peer->lost.ok()) [[unlikely]] {
      return Received::kDeclined;
    }
    if (peer->local == nullptr || !peer->local->paired()) peer->channel->Watch();
    from = peer->handle;
    ++peer->unfinished_receives;
  }

  const uint64_t tag = options.tag.value_or(0);
  const uint64_t ignore = options.ignore;
  Op& receive = operations.New(Operation::kReceive, options.context);
  receive.peer = from;
  receive.tag = tag;
  receive.ignore = ignore;
  receive.payload.data = buffer.data();
  receive.payload.size = buffer.size();
  receive.AwaitMessage();
  receive.tagged = tagged;
  receive.report = report;
  receive.plain = true;
  operations.TakeReceivePlace();
  Matcher& matcher = matchers[tagged];
  if (Unexpected* message = matcher.FindMessage(receive)) {
    matcher.RemoveMessage(*message);
    receives.Consume(receive, *message);
    return Received::kMatched;
  }
  matcher.AddReceive(receive);
  if (operations.unfinished_receives() > kReceivesInCache) [[unlikely]] {
    matcher.IndexAll();
  }
  reports.statistics().receive_queue_depth.Set(operations.unfinished_receives());
  return Received::kPosted;
}

[[gnu::always_inline]] inline std::optional<bool> QuickPaths::TryDeliver(PeerState& peer,
                                                                         Transport transport,
                                                                         RecordKind kind,
                                                                         ConstBytes record) const {
  if (kind == MessageKind(kTagged)) return TryDeliverOf<kTagged>(peer, transport, record);
  if (kind == MessageKind(kTaggedWithData)) {
    return TryDeliverOf<kTaggedWithData>(peer, transport, record);
  }
  return kind == MessageKind(0) ? TryDeliverOf<0>(peer, transport, record) : std::nullopt;
}

template <uint8_t kFlags>
[[gnu::always_inline]] inline std::optional<bool> QuickPaths::TryDeliverOf(
    PeerState& peer, Transport transport, ConstBytes record) const {
  constexpr size_t kHeadBytes = MessageHead::BytesFor(kFlags);
  if (record.size() < kHeadBytes || !peer.lost.ok()) [[unlikely]] {
    return std::nullopt;
  }
  const MessageHead head = MessageHead::Read(kFlags, record.data());
  const Arrival arrival{
      .tag = head.tag, .data = head.data, .flags = kFlags, .transport = transport};
  const ConstBytes message = record.subspan(kHeadBytes);
  // An untagged receive has the tag 0 and no mask, so it takes no malformed message.
  Matcher& matcher = matchers[(kFlags & kTagged) != 0];
  Op* receive = matcher.FirstReceiveFor(peer.handle, arrival.tag);
  if (receive == nullptr || !receive->plain || message.size() > receive->payload.size)
      [[unlikely]] {
    return std::nullopt;
  }
  const bool more = matcher.RemoveFirstReceive();
  DeliverPlainly(bindings, operations, reports, *receive, peer, arrival, message);
  return more;
}

template <uint8_t kFlags>
[[gnu::always_inline]] inline size_t QuickPaths::DrainLinesInto(
    LocalChannel& channel, std::span<Completion> completions) const {
  constexpr bool kIsTagged = (kFlags & MessageFlags::kTagged) != 0;
  constexpr bool kHasData = (kFlags & MessageFlags::kData) != 0;
  constexpr size_t kHeadBytes = MessageHead::BytesFor(kFlags);
  OpList* posted = matchers[kIsTagged].unindexed_receives();
  if (posted == nullptr) return 0;
  PeerState& peer = channel.peer();
  Op* receive = posted->first();
  Completion* entry = completions.data();
  const Completion* const end = entry + completions.size();
  uint64_t bytes = 0;
  const auto wanted = [&] { return receive != nullptr && entry != end; };
  const size_t count = channel.DrainLines(MessageKind(kFlags), wanted, [&](ConstBytes record) {
    // A record that is too short for its head gets a size that no line has.
    const size_t size = record.size() - kHeadBytes;
    const MessageHead head = MessageHead::Read(kFlags, record.data());
    if (size > RingMemory::kLineBytes || size > receive->payload.size ||
        !Matcher::Takes(*receive, peer.handle, head.tag) || !receive->plain || !receive->report ||
        !entry->status.ok()) [[unlikely]] {
      return false;
    }
    reports.StartEntry(*entry, Operation::kReceive, receive->context, &peer, kIsTagged, kHasData);
    entry->size = entry->message_size = size;
    entry->tag = head.tag;
    entry->buffer = receive->payload.data;
    if (kHasData) entry->data = head.data;
    ++entry;
    bytes += size;
    CopyFewBytes(receive->payload.data, record.data() + kHeadBytes, size);
    if (receive->peer.generation != 0) --peer.unfinished_receives;
    Op* next = std::exchange(receive->links, {}).next;
    operations.Release(*std::exchange(receive, next));
    return true;
  });
  if (count == 0) return 0;
  posted->DropBefore(receive);
  operations.FreeReceivePlaces(count);
  reports.CountTraffic(Transport::kShm, Operation::kReceive, count, bytes);
  return count;
}

}  // namespace weft
