// Holding, writing and reading a named region.

#include <algorithm>
#include <stdexcept>

#include "tests/support/exercise/modes.h"
#include "tests/support/exercise/pattern.h"

namespace weft::exercise {
namespace {

// An open region, and one buffer through which pieces of a pattern go to and from it.
class PatternedRegion {
 public:
  explicit PatternedRegion(Session& session)
      : session_(session),
        region_(session.domain().OpenRegion(session.options().region).OrThrow()),
        buffer_(session.Allocate(session.options().max_size)) {
    if (buffer_.empty()) throw std::invalid_argument("--max_size must be at least 1");
    session.AnnounceReady();
  }

  size_t size() const { return region_.size(); }

  size_t PieceSize(uint64_t index, size_t limit) const {
    const Options& options = session_.options();
    return std::min(limit, DrawSize(options.seed, index, options.min_size, options.max_size));
  }

  void Write(uint64_t offset, size_t size, uint64_t seed) {
    FillPattern(buffer_.first(size), seed, offset);
    session_.endpoint().Write(region_, offset, buffer_.first(size)).OrThrow();
    session_.Await();
  }

  void ReadAndCheck(uint64_t offset, size_t size, uint64_t seed) {
    // The buffer may still hold the right answer from a write.
    std::ranges::fill(buffer_.first(size), std::byte{0});
    session_.endpoint().Read(region_, offset, buffer_.first(size)).OrThrow();
    session_.Await();
    CheckPattern(buffer_.first(size), seed, offset);
  }

 private:
  Session& session_;
  Region region_;
  std::span<std::byte> buffer_;
};

void Sweep(Session& session, void (PatternedRegion::*visit)(uint64_t, size_t, uint64_t)) {
  PatternedRegion region(session);
  Progress progress;
  for (uint64_t offset = 0; offset < region.size();) {
    const size_t size = region.PieceSize(progress.operations(), region.size() - offset);
    (region.*visit)(offset, size, session.options().seed);
    progress.Add(size);
    offset += size;
  }
  session.Finish(progress.Summary("done"));
}

}  // namespace

void Hold(Session& session) {
  const Options& options = session.options();
  Region region;
  if (options.region_size > 0) {
    region = session.domain().CreateRegion(options.region_size, {.name = options.region}).OrThrow();
    FillPattern(region.bytes(), options.seed);
  } else if (!options.region.empty()) {
    region = session.domain().OpenRegion(options.region).OrThrow();
  }
  session.AnnounceReady();
  WaitForStop();
  session.Finish(Event("done"));
}

void WriteRegion(Session& session) { Sweep(session, &PatternedRegion::Write); }

void ReadRegion(Session& session) { Sweep(session, &PatternedRegion::ReadAndCheck); }

void WriteAndReadBack(Session& session) {
  PatternedRegion region(session);
  Progress progress;
  for (uint64_t index = 0; session.ShouldContinue(index, progress); ++index) {
    const uint64_t seed = Draw(session.options().seed, index);
    const size_t size = region.PieceSize(index, region.size());
    const uint64_t offset = seed % (region.size() - size + 1);
    region.Write(offset, size, seed);
    region.ReadAndCheck(offset, size, seed);
    progress.Add(size);
  }
  session.Finish(progress.Summary("done"));
}

}  // namespace weft::exercise
