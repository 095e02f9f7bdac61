// Writes, reads and atomics on every kind of memory that a program can open to a peer: a region, a
// grant and a registration. Each starts with a word for the atomics.

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>

#include "tests/support/exercise/modes.h"
#include "tests/support/exercise/pattern.h"

namespace weft::exercise {
namespace {

constexpr size_t kCounterSize = sizeof(uint64_t);
constexpr uint64_t kKeysTag = 0x5359454b54464557;
constexpr auto kPause = std::chrono::milliseconds(20);

struct Keys {
  uint64_t grant = 0;
  uint64_t registration = 0;
};

class Borrower {
 public:
  explicit Borrower(Session& session)
      : session_(session),
        endpoint_(session.endpoint()),
        peer_(session.ResolvePeer()),
        region_(session.domain().OpenRegion(session.options().peer).OrThrow()),
        buffer_(session.Allocate(session.options().max_size)) {
    endpoint_.Receive({&keys_, sizeof keys_}, {.tag = kKeysTag, .from = peer_}).OrThrow();
    Complete(endpoint_.Send(peer_, {}, {.tag = kKeysTag, .inject = true}));
  }

  // Writes a piece, reads it back and adds to the word. Returns the piece's size.
  size_t Step(uint64_t index) {
    const Options& options = session_.options();
    const size_t size = DrawSize(options.seed, index, options.min_size, options.max_size);
    const uint64_t seed = Draw(options.seed, index);
    const uint64_t offset = kCounterSize + seed % (options.max_size - size + 1);
    const std::span<std::byte> piece = buffer_.first(size);
    FillPattern(piece, seed, offset);
    Complete(endpoint_.Write(At(index, offset), piece));
    std::ranges::fill(piece, std::byte{0});
    Complete(endpoint_.Read(At(index, offset), piece));
    CheckPattern(piece, seed, offset);
    AddOne(index);
    return size;
  }

  uint64_t unknown() const { return unknown_; }

 private:
  static constexpr size_t kKinds = 3;

  // What the next fetch may find. The first may find anything.
  struct Expected {
    uint64_t least = 0;
    std::optional<uint64_t> most;
  };

  Target At(uint64_t index, uint64_t offset) const {
    if (index % kKinds == 0) return {region_, offset};
    return {peer_, index % kKinds == 1 ? keys_.grant : keys_.registration, offset};
  }

  void Complete(const Status& posted) {
    posted.OrThrow();
    session_.Await();
  }

  void AddOne(uint64_t index) {
    Expected& expected = expected_[index % kKinds];
    const Expected before = expected;
    if (expected.most) ++*expected.most;
    const uint64_t one = 1;
    uint64_t found = 0;
    endpoint_
        .Atomic(At(index, 0), {.operand = {&one, kCounterSize}, .result = {&found, kCounterSize}})
        .OrThrow();
    const Status status = endpoint_.Wait().status;
    if (status.code() == ErrorCode::kOutcomeUnknown) {
      ++unknown_;
      return;
    }
    status.OrThrow();
    if (found < before.least || found > before.most.value_or(found)) {
      throw std::runtime_error("atomic " + std::to_string(index) + " fetched " +
                               std::to_string(found) + ", not " + std::to_string(before.least));
    }
    expected = {found + 1, found + 1};
  }

  Session& session_;
  Endpoint& endpoint_;
  Peer peer_;
  Region region_;
  std::span<std::byte> buffer_;
  Keys keys_;
  std::array<Expected, kKinds> expected_;
  uint64_t unknown_ = 0;
};

}  // namespace

void Lend(Session& session) {
  Domain& domain = session.domain();
  Endpoint& endpoint = session.endpoint();
  const size_t size = kCounterSize + session.options().max_size;
  const Region named = domain.CreateRegion(size, {.name = session.options().name}).OrThrow();
  const Region granted = domain.CreateRegion(size).OrThrow();
  const Registration registration = domain.Register(session.Allocate(size), {.base = 0}).OrThrow();
  const Keys keys{endpoint.Grant(granted, {.access = Access::kReadWrite}).OrThrow(),
                  registration.key()};
  endpoint.Receive({}, {.tag = kKeysTag}).OrThrow();
  session.AnnounceReady();
  while (!StopRequested()) {
    const Completion asked = endpoint.Wait(kPause);
    if (asked.status.code() == ErrorCode::kClosed) asked.status.OrThrow();
    if (asked.operation != Operation::kReceive) continue;
    endpoint.Receive({}, {.tag = kKeysTag}).OrThrow();
    // A borrower that has died meanwhile is no fault of ours.
    endpoint.Send(asked.peer, {&keys, sizeof keys}, {.tag = kKeysTag, .inject = true})
        .IgnoreError();
  }
  session.Finish(Event("done"));
}

void Borrow(Session& session) {
  Borrower borrower(session);
  session.AnnounceReady();
  Progress progress;
  for (uint64_t index = 0; session.ShouldContinue(progress.operations(), progress); ++index) {
    try {
      progress.Add(borrower.Step(index));
    } catch (const Error& error) {
      if (!session.options().persist) throw;
      Event("failure")
          .Text("code", ErrorCodeName(error.code()))
          .Text("message", error.what())
          .Print();
      std::this_thread::sleep_for(kPause);
    }
  }
  session.Finish(
      progress.Summary("done").Number("unknown", static_cast<double>(borrower.unknown())));
}

}  // namespace weft::exercise
