// The paths of short messages, which need no Op to send and little of one to receive. Whatever is
// unusual or wrong is left to the general paths, so nothing here makes an error.
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "dataplane/endpoint/engine.h"

namespace weft {
namespace {

constexpr uint32_t kReceivesInCache = 4096;

uintptr_t Bits(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// A list has no single buffer, so the common case takes one test.
template <typename Void>
bool IsOnePiece(const BasicBuffers<Void>& buffers) {
  return buffers.single().data() != nullptr || (buffers.single().size() == 0 && !buffers.is_list());
}

}  // namespace

template <bool kLocal, bool kTagged>
[[gnu::always_inline]] inline bool Engine::TrySendTo(PeerState& peer, const ConstBuffers& message,
                                                     const SendOptions& options) {
  const ConstBytes bytes(message.single().data(), message.single().size());
  const Binding& binding = BindingOf(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  const auto highest = kLocal ? CompletionLevel::kTransmit : CompletionLevel::kInject;
  // One branch for all of these.
  const bool obstacle = (hazards_ | Bits(options.trigger.counter) | Bits(peer.waiting.first()) |
                         static_cast<uintptr_t>(options.fence)) != 0;
  if (obstacle || !IsOnePiece(message) || bytes.size() >= quick_send_bound_[kTagged] ||
      options.level > highest || !peer.lost.ok() ||
      !HasSendRoom(binding, report, peer.unfinished_sends)) [[unlikely]] {
    return false;
  }

  const auto write = [&](uint8_t flags, const auto& head) {
    const RecordKind kind = MessageKind(flags | static_cast<uint8_t>(kTagged));
    return kLocal ? peer.local->TrySendNow(kind, head, bytes)
                  : peer.channel->TrySend(kind, ToleratedByWholeMessage(bytes.size()),
                                          AsBytes(head), bytes);
  };
  static_assert(MessageFlags::kTagged == 1);
  const uint64_t tag = kTagged ? options.tag.value_or(0) : 0;
  const bool has_data = __builtin_expect(options.data.has_value(), false);
  if (!(has_data ? write(MessageFlags::kData, std::array{tag, *options.data}) : write(0, tag)))
      [[unlikely]] {
    return false;
  }
  const size_t size = bytes.size();
  if (report) {
    Completion& entry = NewEntry(*binding.queue, Operation::kSend, options.context, &peer, kTagged);
    entry.size = entry.message_size = size;
    entry.tag = tag;
  }
  Count(binding.counter, kLocal ? Transport::kShm : peer.channel->transport(), Operation::kSend,
        size);
  return true;
}

[[gnu::noinline, gnu::flatten]] bool Engine::TrySendAfar(PeerState& peer,
                                                         const ConstBuffers& message,
                                                         const SendOptions& options) {
  return options.tag ? TrySendTo<false, true>(peer, message, options)
                     : TrySendTo<false, false>(peer, message, options);
}

[[gnu::flatten]] bool Engine::TrySend(Peer to, const ConstBuffers& message,
                                      const SendOptions& options) {
  PeerState* peer = Lookup(to);
  if (peer == nullptr) [[unlikely]] {
    return false;
  }
  if (peer->local == nullptr) return TrySendAfar(*peer, message, options);
  return options.tag ? TrySendTo<true, true>(*peer, message, options)
                     : TrySendTo<true, false>(*peer, message, options);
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
  constexpr uint8_t kTaggedWithData = kTagged | MessageFlags::kData;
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

[[gnu::flatten]] bool Engine::OnRecord(PeerState& peer, RecordKind kind, ConstBytes record) {
  return DispatchQuickly(peer, peer.channel->transport(), kind, record);
}

[[gnu::noinline, gnu::flatten]] size_t Engine::Drain(LocalChannel& channel) {
  return channel.Drain([this, &peer = channel.peer()](RecordKind kind, ConstBytes record) {
    return DispatchQuickly(peer, Transport::kShm, kind, record);
  });
}

// Delivers messages of one kind for as long as the oldest receive takes each whole. Their entries
// go straight to the program, and the books are done once for all of them.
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
  const size_t count = channel.DrainWhile([&](RecordKind kind, ConstBytes record) {
    if (kind != MessageKind(kFlags) || receive == nullptr || entry == end) return false;
    // A record that is too short for its head gets a size that no message has.
    const size_t size = record.size() - kHeadBytes;
    uint64_t tag = 0;
    if (size > kEagerLimit || !Take(record, tag) || size > receive->buffer_size ||
        !Matcher::Takes(*receive, peer.handle, tag) || !receive->plain || !receive->report ||
        !entry->status.ok()) [[unlikely]] {
      return false;
    }
    std::byte* const buffer = receive->buffer;
    StartEntry(*entry, Operation::kReceive, receive->context, &peer,
               (kFlags & MessageFlags::kTagged) != 0, kHasData);
    entry->size = entry->message_size = size;
    entry->tag = tag;
    entry->buffer = buffer;
    if (kHasData) std::memcpy(&entry->data, record.data(), 8);
    ++entry;
    bytes += size;
    if (receive->peer.generation != 0) --peer.unfinished_receives;
    Op* next = std::exchange(receive->links, {}).next;
    ops_.Release(*std::exchange(receive, next));
    CopyBytes(buffer, record.data() + kHeadBytes - 8, size);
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
  constexpr uint8_t kTaggedWithData = kTagged | MessageFlags::kData;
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
