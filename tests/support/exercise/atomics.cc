// Counting with atomics, and one operation of every class.

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/exercise/modes.h"

namespace weft::exercise {
namespace {

constexpr uint64_t kOne = 1;
constexpr uint64_t kServedKey = 1;

// How far a word may have risen, given how the additions to it have ended so far.
class Tally {
 public:
  // False if the addition may or may not have counted.
  bool Add(const Status& status) {
    ++most_;
    if (status.code() == ErrorCode::kOutcomeUnknown) {
      if (++unknown_ == 1) Event("unknown").Print();
      return false;
    }
    status.OrThrow();
    ++least_;
    return true;
  }
  void Observe(uint64_t value) {
    if (value < least_ || value > most_) {
      throw std::runtime_error("the word rose by " + std::to_string(value) + ", not " +
                               std::to_string(least_) + " to " + std::to_string(most_));
    }
    least_ = most_ = value;
  }
  uint64_t unknown() const { return unknown_; }

 private:
  uint64_t least_ = 0;
  uint64_t most_ = 0;
  uint64_t unknown_ = 0;
};

struct Addition {
  uint64_t earlier = 0;
  std::optional<Status> status;
};

}  // namespace

void Count(Session& session) {
  const Region region = session.domain().OpenRegion(session.options().region).OrThrow();
  Endpoint& endpoint = session.endpoint();
  const auto read_word = [&] {
    uint64_t word = 0;
    endpoint.Read(region, 0, {&word, sizeof word}).OrThrow();
    session.Await();
    return word;
  };
  const uint64_t start = read_word();
  session.AnnounceReady();
  std::vector<Addition> window(session.options().window);
  const auto fetches = [](uint64_t index) { return index % 2 == 0; };
  Tally tally;
  Progress progress;
  for (uint64_t posted = 0;;) {
    const uint64_t oldest = progress.operations();
    for (; posted - oldest < window.size() && session.ShouldContinue(posted, progress); ++posted) {
      Addition& addition = window[posted % window.size()] = {};
      AtomicRequest request{.operand = {&kOne, sizeof kOne}};
      if (fetches(posted)) request.result = {&addition.earlier, sizeof addition.earlier};
      endpoint.Atomic({region, 0}, request, {.context = posted}).OrThrow();
    }
    if (posted == oldest) break;
    const Addition& addition = window[oldest % window.size()];
    while (!addition.status.has_value()) {
      const Completion completion = endpoint.Wait();
      window[completion.context % window.size()].status = completion.status;
    }
    if (tally.Add(*addition.status) && fetches(oldest)) tally.Observe(addition.earlier + 1 - start);
    progress.Add(sizeof kOne);
  }

  const uint64_t total = read_word() - start;
  tally.Observe(total);
  session.Finish(progress.Summary("done")
                     .Number("total", static_cast<double>(total))
                     .Number("unknown", static_cast<double>(tally.unknown())));
}

void Serve(Session& session) {
  const Registration registration =
      session.domain().Register(session.Allocate(sizeof kOne), {.key = kServedKey}).OrThrow();
  session.endpoint().Receive(session.Allocate(sizeof kOne)).OrThrow();
  session.AnnounceReady();
  session.Await();
  session.Finish(Event("done"));
}

void Reach(Session& session) {
  Endpoint& endpoint = session.endpoint();
  const Peer peer = session.ResolvePeer();
  const std::span<std::byte> word = session.Allocate(sizeof kOne);
  const ConstBuffers one(&kOne, sizeof kOne);
  const auto complete = [&](const Status& posted) {
    posted.OrThrow();
    session.Await();
  };
  complete(endpoint.Write({peer, kServedKey, 0}, one));
  complete(endpoint.Read({peer, kServedKey, 0}, word));
  complete(endpoint.Atomic({peer, kServedKey, 0}, {.operand = one}));
  complete(endpoint.Atomic({peer, kServedKey, 0}, {.operand = one, .result = word}));
  complete(endpoint.Send(peer, one));
  session.Finish(Event("done"));
}

}  // namespace weft::exercise
