// Senders that end straight after their last completion, and a receiver that is often busy.
// A message's tag holds its sender's seed, that sender's count and its own number, and decides its
// size and bytes.

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/support/exercise/modes.h"
#include "tests/support/exercise/pattern.h"

namespace weft::exercise {
namespace {

constexpr std::chrono::milliseconds kRest(1);
constexpr std::chrono::milliseconds kPollingTime(20);

size_t SizeOf(const Options& options, uint64_t tag) {
  return DrawSize(tag, 0, options.min_size, options.max_size);
}

}  // namespace

void Depart(Session& session) {
  const Options& options = session.options();
  if (options.count > UINT16_MAX || options.seed > UINT32_MAX) {
    throw std::invalid_argument("depart takes a --count of 16 bits and a --seed of 32");
  }
  Endpoint& endpoint = session.endpoint();
  const Peer peer = session.ResolvePeer();
  const std::span<std::byte> memory = session.Allocate(options.max_size);
  for (uint64_t index = 0; index < options.count; ++index) {
    const uint64_t tag = options.seed << 32 | options.count << 16 | index;
    const std::span<std::byte> message = memory.first(SizeOf(options, tag));
    FillPattern(message, tag);
    const bool inject = message.size() <= kMaxInjectBytes && Draw(options.seed, index) % 4 != 0;
    Status status;
    while ((status = endpoint.Send(peer, message, {.tag = tag, .inject = inject})).code() ==
           ErrorCode::kTryAgain) {
      endpoint.Wait(kRest);
    }
    status.OrThrow();
    if (!inject) session.Await();
  }
  if (options.end == "kill") raise(SIGKILL);
  if (options.end == "_exit") _exit(0);
}

void Collect(Session& session) {
  const Options& options = session.options();
  Endpoint& endpoint = session.endpoint();
  const std::span<std::byte> memory = session.Allocate(options.max_size);
  const auto post = [&] { endpoint.Receive(memory, {.tag = 0, .ignore = UINT64_MAX}).OrThrow(); };
  std::map<uint64_t, uint64_t> received;
  post();
  session.AnnounceReady();
  for (uint64_t round = 0; !StopRequested(); ++round) {
    std::this_thread::sleep_for(
        std::chrono::microseconds(Draw(options.seed, round) % (options.max_gap_us + 1)));
    for (Completion done; (done = endpoint.Wait(kPollingTime)).operation != Operation::kNone;) {
      done.status.OrThrow();
      const uint64_t seed = done.tag >> 32;
      const uint64_t index = received[seed]++;
      if (index != (done.tag & UINT16_MAX) || done.size != SizeOf(options, done.tag)) {
        throw std::runtime_error(absl::StrFormat("message %d of seed %d has tag %#x and %d bytes",
                                                 index, seed, done.tag, done.size));
      }
      CheckPattern(memory.first(done.size), done.tag);
      if (index + 1 == (done.tag >> 16 & UINT16_MAX)) {
        Event("collected").Text("seed", std::to_string(seed)).Print();
      }
      post();
    }
  }
  session.Finish(Event("done"));
}

}  // namespace weft::exercise
