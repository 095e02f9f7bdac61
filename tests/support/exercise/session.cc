#include "tests/support/exercise/session.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>

#include "tests/support/exercise/pattern.h"

namespace weft::exercise {
namespace {

// Long enough for a loaded machine to start a peer or restart a gateway.
constexpr Timeout kPatience = std::chrono::seconds(45);

// One that stays lives until standard input ends. The others exit as any program does.
void ForkWorker(bool stays) {
  const pid_t worker = fork();
  if (worker < 0) throw std::runtime_error("cannot fork");
  if (worker == 0) {
    if (stays) WaitForStop();
    std::exit(0);
  }
  if (stays) return Event("worker").Number("pid", worker).Print();
  int status = -1;
  if (waitpid(worker, &status, 0) != worker || status != 0)
    throw std::runtime_error("a worker failed");
}

}  // namespace

Session::Session(Options options)
    : options_(std::move(options)),
      domain_(Domain::Attach({.domain = options_.domain, .timeout = kPatience}).OrThrow()),
      endpoint_(options_.provisioned ? domain_.OpenEndpoint(options_.name).OrThrow()
                                     : domain_.CreateEndpoint({.name = options_.name}).OrThrow()) {}

std::span<std::byte> Session::Allocate(size_t size) {
  if (!options_.shared) return heap_blocks_.emplace_back(size);
  Region region = domain_.CreateRegion(std::max<size_t>(size, 1)).OrThrow();
  return regions_.emplace_back(std::move(region)).bytes().first(size);
}

void Session::AnnounceReady() const { Event("ready").Text("endpoint", endpoint_.name()).Print(); }

Peer Session::ResolvePeer() { return endpoint_.Resolve(options_.peer, kPatience).OrThrow(); }

bool Session::ShouldContinue(uint64_t started, const Progress& progress) const {
  if (started > 0 && started <= options_.workers) ForkWorker(started % 2 == 0);
  if (options_.max_gap_us > 0) {
    const uint64_t gap = Draw(~options_.seed, started) % options_.max_gap_us;
    std::this_thread::sleep_for(std::chrono::microseconds(gap));
  }
  return options_.count == 0 ? !progress.stop_requested() : started < options_.count;
}

Completion Session::Await() {
  Completion completion = endpoint_.Wait();
  completion.status.OrThrow();
  return completion;
}

void Session::Finish(const Event& done) {
  done.Print();
  if (options_.linger) WaitForStop();
  endpoint_.Close(kPatience).OrThrow();
}

}  // namespace weft::exercise
