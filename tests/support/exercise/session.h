#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/support/exercise/options.h"
#include "tests/support/exercise/reporter.h"
#include "weft/weft.h"

namespace weft::exercise {

// What every mode starts from: an attachment, an endpoint and memory.
class Session {
 public:
  explicit Session(Options options);

  const Options& options() const { return options_; }
  Domain& domain() { return domain_; }
  Endpoint& endpoint() { return endpoint_; }

  // Memory that outlives the endpoint: a shared region with --shared, otherwise the heap.
  std::span<std::byte> Allocate(size_t size);

  void AnnounceReady() const;
  Peer ResolvePeer();
  // Whether to start another operation after `started` of them. Sleeps or forks first, if asked.
  bool ShouldContinue(uint64_t started, const Progress& progress) const;
  // The next completion. Throws if it is a failure.
  Completion Await();
  // Prints the result and closes the endpoint.
  void Finish(const Event& done);

 private:
  Options options_;
  Domain domain_;
  std::vector<Region> regions_;
  std::vector<std::vector<std::byte>> heap_blocks_;
  Endpoint endpoint_;
};

}  // namespace weft::exercise
