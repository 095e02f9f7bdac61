// Reading and writing a region's bytes in pieces, with no lock held while they are copied.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/regions/region_fills.h"

namespace weft::resources {

// Replaces its argument with the next piece of a region's bytes, or with nothing at their end.
using ByteSource = std::function<absl::Status(std::string&)>;

class RegionReader {
 public:
  // The caller holds the editor's lock, and has checked that the region has that range.
  RegionReader(Editor& editor, RegionAllocator& allocator, const EntryPtr& region, uint64_t offset,
               uint64_t end)
      : editor_(editor),
        allocator_(allocator),
        entry_(region),
        memory_(region->memory),
        region_(region->region()),
        offset_(offset),
        end_(end) {}

  // The region as it was when the read began.
  const v1::Region& region() const { return region_; }
  bool done() const { return offset_ == end_; }
  // Replaces `out` with the next piece. Fails if the region has been deleted or refilled since.
  absl::Status Next(std::string& out);

 private:
  Editor& editor_;
  RegionAllocator& allocator_;
  EntryPtr entry_;
  std::shared_ptr<RegionMemory> memory_;
  v1::Region region_;
  uint64_t offset_;
  uint64_t end_;
};

// Destroying one before Finish has succeeded drops a new region, and marks an existing one as
// incomplete if any of it was written. After an error, only destroy it.
class RegionWriter {
 public:
  // Returns one that writes nothing, for the retry of a stream that had already made `region`.
  static std::unique_ptr<RegionWriter> ForRepeat(v1::Region region);
  virtual ~RegionWriter() = default;

  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::StatusOr<v1::Region> Finish() = 0;
};

// Older bytes, from a backup or a file that was set aside, for a region that exists.
struct Refill {
  v1::Region origin;     // The region that had these bytes. Its state says whether they are whole.
  uint64_t fill_id = 0;  // Follows from the bytes, so that a retry knows its own earlier work.
};

class RegionStreams {
 public:
  RegionStreams(Editor& editor, const Catalog& catalog, RegionAllocator& allocator,
                RegionFills& fills)
      : editor_(editor), catalog_(catalog), allocator_(allocator), fills_(fills) {}

  // A `length` of 0 reads to the end.
  absl::StatusOr<RegionReader> Read(const std::string& name, uint64_t offset, uint64_t length,
                                    bool allow_incomplete);
  absl::StatusOr<std::unique_ptr<RegionWriter>> Write(const std::string& name, uint64_t offset);
  // The region is committed when the writer finishes. A size of 0 grows with what is written.
  absl::StatusOr<std::unique_ptr<RegionWriter>> WriteClaimed(EntryPtr region);
  // Makes a region all zeros and ready. Without `force`, it must be incomplete or lost.
  absl::Status Reset(const EntryPtr& region, bool force);

  // ALREADY_EXISTS, saying why, unless a refill can lose nothing: the region is retained, has the
  // right size, and either lost its bytes or was made again and never written.
  absl::Status CheckRefill(const EntryPtr& region, const Refill& refill);
  // Makes that check, repeats it once nobody else can write, and then fills the region.
  absl::Status RunRefill(const EntryPtr& region, const Refill& refill, const ByteSource& bytes);

 private:
  Editor& editor_;
  const Catalog& catalog_;
  RegionAllocator& allocator_;
  RegionFills& fills_;
};

}  // namespace weft::resources
