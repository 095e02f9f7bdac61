// Reading and writing a region's bytes in pieces, with no lock held while they are copied.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/v1/resources.pb.h"

namespace weft::resources {

class Catalog;
class RegionMemory;
struct Entry;

class RegionReader {
 public:
  static absl::StatusOr<RegionReader> Open(Catalog& catalog, const std::string& name,
                                           uint64_t offset, uint64_t length, bool allow_incomplete);

  // As it was when the read began.
  const v1::Region& region() const { return region_; }
  bool done() const { return offset_ == end_; }
  // Replaces `out` with the next piece. Fails if the region has been deleted or refilled since.
  absl::Status Next(std::string& out);

 private:
  RegionReader() = default;

  Catalog* catalog_ = nullptr;
  std::shared_ptr<Entry> entry_;
  std::shared_ptr<RegionMemory> memory_;
  v1::Region region_;
  uint64_t offset_ = 0;
  uint64_t end_ = 0;
};

// Destroying one before Finish has succeeded drops a new region, and marks an existing one as
// incomplete if any of it was written. After an error, only destroy it.
class RegionWriter {
 public:
  static absl::StatusOr<std::unique_ptr<RegionWriter>> ForExisting(Catalog& catalog,
                                                                   const std::string& name,
                                                                   uint64_t offset);
  static absl::StatusOr<std::unique_ptr<RegionWriter>> ForClaimed(Catalog& catalog,
                                                                  std::shared_ptr<Entry> region);
  // For the retry of a stream that had already made `region`.
  static std::unique_ptr<RegionWriter> ForRepeat(v1::Region region);

  virtual ~RegionWriter() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::StatusOr<v1::Region> Finish() = 0;
};

}  // namespace weft::resources
