#include "tests/support/exercise/session.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace weft::exercise {
namespace {

// Long enough for a loaded machine to start a peer or restart a gateway.
constexpr Timeout kPatience = std::chrono::seconds(45);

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
