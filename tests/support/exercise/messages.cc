// Streams and ping-pongs. Both ends derive each message's size, tag and bytes from the seed and
// its number, so anything lost, repeated, reordered or damaged is noticed.
//
// A run closes with three steps: the active side sends an end marker that holds the count, the
// passive side confirms it, and the active side leaves.

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/support/exercise/modes.h"
#include "tests/support/exercise/pattern.h"

namespace weft::exercise {
namespace {

using EndMarker = std::array<uint64_t, 2>;

EndMarker EndAfter(uint64_t count) { return {0x444e452d54464557, count}; }

// The messages that a seed stands for, and a ring of buffers to hold some of them.
class Script {
 public:
  Script(Session& session, size_t slots)
      : options_(session.options()),
        endpoint_(session.endpoint()),
        slots_(slots),
        slot_size_(std::max(options_.max_size, sizeof(EndMarker))),
        memory_(session.Allocate(slots * slot_size_)) {}

  void Send(Peer to, uint64_t index) {
    const std::span<std::byte> message = Slot(index).first(Size(index));
    if (options_.verify) FillPattern(message, Draw(options_.seed, index));
    endpoint_.Send(to, message, {.tag = Tag(index), .context = index}).OrThrow();
  }

  void SendEnd(Peer to, uint64_t index) {
    const EndMarker end = EndAfter(index);
    std::memcpy(Slot(index).data(), end.data(), sizeof(end));
    endpoint_.Send(to, Slot(index).first(sizeof(end)), {.tag = Tag(index)}).OrThrow();
  }

  void Receive(Peer from, uint64_t index) {
    endpoint_.Receive(Slot(index), {.tag = Tag(index), .from = from, .context = index}).OrThrow();
  }

  bool IsEnd(const Completion& received) const {
    const EndMarker end = EndAfter(received.context);
    return received.size == sizeof(end) &&
           std::memcmp(Slot(received.context).data(), end.data(), sizeof(end)) == 0;
  }

  void Check(const Completion& received) const {
    const uint64_t index = received.context;
    if (received.size != Size(index) || received.tag != Tag(index).value_or(0)) {
      throw std::runtime_error(absl::StrFormat("message %d has %d bytes and tag %d, not %d and %d",
                                               index, received.size, received.tag, Size(index),
                                               Tag(index).value_or(0)));
    }
    if (options_.verify) CheckPattern(Slot(index).first(received.size), Draw(options_.seed, index));
  }

 private:
  std::span<std::byte> Slot(uint64_t index) const {
    return memory_.subspan(index % slots_ * slot_size_, slot_size_);
  }
  size_t Size(uint64_t index) const {
    return DrawSize(options_.seed, index, options_.min_size, options_.max_size);
  }
  std::optional<uint64_t> Tag(uint64_t index) const {
    return options_.tagged ? std::optional(index + 1) : std::nullopt;
  }

  const Options& options_;
  Endpoint& endpoint_;
  size_t slots_;
  size_t slot_size_;
  std::span<std::byte> memory_;
};

// Hands out completions in the order of their contexts, whatever order they arrive in.
class InOrder {
 public:
  explicit InOrder(Session& session) : session_(session), early_(session.options().window) {}

  Completion Next() {
    Completion& wanted = early_[next_++ % early_.size()];
    while (wanted.operation == Operation::kNone) {
      Completion completion = session_.Await();
      early_[completion.context % early_.size()] = std::move(completion);
    }
    return std::exchange(wanted, {});
  }

 private:
  Session& session_;
  std::vector<Completion> early_;
  uint64_t next_ = 0;
};

// Waits for one send and one receive, and returns the receive.
Completion AwaitExchange(Session& session) {
  Completion first = session.Await();
  Completion second = session.Await();
  return first.operation == Operation::kReceive ? first : second;
}

void FinishActiveSide(Session& session, Script& script, Peer peer, const Progress& progress) {
  // Asked now, while the peer is sure to be there.
  const PeerInfo info = session.endpoint().Describe(peer).OrThrow();
  session.endpoint().Receive({}, {.from = peer}).OrThrow();
  script.SendEnd(peer, progress.operations());
  AwaitExchange(session);
  session.Finish(progress.Summary("done").Text("transport", TransportName(info.transport)));
}

void FinishPassiveSide(Session& session, Peer peer, const Progress& progress) {
  session.endpoint().Send(peer, {}).OrThrow();
  // Receives posted beyond the end fail once the peer leaves, which is no fault.
  Completion completion;
  while (completion.operation != Operation::kSend) completion = session.endpoint().Wait();
  completion.status.OrThrow();
  session.Finish(progress.Summary("done"));
}

}  // namespace

void SendStream(Session& session) {
  const size_t window = session.options().window;
  Script script(session, window);
  session.AnnounceReady();
  const Peer peer = session.ResolvePeer();
  InOrder completions(session);
  Progress progress;
  uint64_t sent = 0;
  for (; session.ShouldContinue(sent, progress); ++sent) {
    if (sent >= window) progress.Add(completions.Next().size);
    script.Send(peer, sent);
  }
  while (progress.operations() < sent) progress.Add(completions.Next().size);
  FinishActiveSide(session, script, peer, progress);
}

void ReceiveStream(Session& session) {
  const size_t window = session.options().window;
  Script script(session, window);
  session.AnnounceReady();
  InOrder completions(session);
  // Later receives name the sender, so that they fail if it dies.
  script.Receive(kAnyPeer, 0);
  Completion received = completions.Next();
  const Peer peer = received.peer;
  for (uint64_t index = 1; index < window; ++index) script.Receive(peer, index);
  Progress progress;
  for (; !script.IsEnd(received); received = completions.Next()) {
    script.Check(received);
    progress.Add(received.size);
    script.Receive(peer, received.context + window);
  }
  FinishPassiveSide(session, peer, progress);
}

void Ping(Session& session) {
  Script outgoing(session, 1);
  Script incoming(session, 1);
  session.AnnounceReady();
  const Peer peer = session.ResolvePeer();
  Progress progress;
  for (uint64_t index = 0; session.ShouldContinue(index, progress); ++index) {
    incoming.Receive(peer, index);
    outgoing.Send(peer, index);
    const Completion reply = AwaitExchange(session);
    incoming.Check(reply);
    progress.Add(reply.size);
  }
  FinishActiveSide(session, outgoing, peer, progress);
}

void Pong(Session& session) {
  Script outgoing(session, 1);
  Script incoming(session, 1);
  session.AnnounceReady();
  incoming.Receive(kAnyPeer, 0);
  Completion received = session.Await();
  Progress progress;
  for (; !incoming.IsEnd(received); received = AwaitExchange(session)) {
    incoming.Check(received);
    progress.Add(received.size);
    outgoing.Send(received.peer, received.context);
    incoming.Receive(received.peer, received.context + 1);
  }
  FinishPassiveSide(session, received.peer, progress);
}

void AwaitPending(Session& session) {
  const std::span<std::byte> message = session.Allocate(session.options().max_size);
  session.AnnounceReady();
  const Peer peer = session.ResolvePeer();
  Endpoint& endpoint = session.endpoint();
  endpoint.Receive({}, {.from = peer}).OrThrow();
  endpoint.Send(peer, message).OrThrow();
  Event("posted").Print();
  Progress progress;
  while (progress.operations() < 2) {
    const Completion completion = endpoint.Wait();
    Event("completion")
        .Text("operation", OperationName(completion.operation))
        .Text("code", ErrorCodeName(completion.status.code()))
        .Text("message", completion.status.message())
        .Print();
    progress.Add(completion.size);
  }
  session.Finish(progress.Summary("done"));
}

}  // namespace weft::exercise
