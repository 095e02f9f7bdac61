#include "service/resources/regions/region_streams.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/regions.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

constexpr uint64_t kPieceBytes = kMiB;

absl::Status PastTheEnd(const std::string& field, const Entry& region, uint64_t size) {
  return Error(kOutOfRange, field, ": goes past the end of ", Describe(region.name), ", which has ",
               size, " bytes");
}

// Passes `status` on. If it says that the region's bytes are gone, so will the region.
absl::Status NoteLoss(Catalog& catalog, const EntryPtr& region,
                      std::shared_ptr<RegionMemory>& memory, const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  const std::string cause(status.message());
  ReplaceLostMemory(catalog, region, std::move(memory), cause);
  return Error(kDataLoss, Describe(region->name), " lost its bytes: ", cause);
}

v1::Region Snapshot(const Catalog& catalog, const Entry& region) {
  const std::lock_guard lock(catalog.mutex);
  return region.region();
}

class NewRegionWriter final : public RegionWriter {
 public:
  NewRegionWriter(Catalog& catalog, EntryPtr region)
      : catalog_(catalog),
        region_(std::move(region)),
        guard_(catalog, region_),
        declared_size_(region_->region().size_bytes()) {}

  absl::Status Begin() {
    WEFT_ASSIGN_OR_RETURN(memory_, RegionMemory::Begin(catalog_.pool, region_->fabric().fabric_id,
                                                       region_->region().retain()));
    return memory_->Grow(declared_size_);
  }

  absl::Status Append(std::string_view bytes) override {
    const uint64_t end = written_ + bytes.size();
    if (end > memory_->size()) {
      if (declared_size_ != 0) return PastTheEnd("data", *region_, declared_size_);
      WEFT_RETURN_IF_ERROR(CheckRegionSize(end));
      WEFT_RETURN_IF_ERROR(Edit(catalog_).Enlarge(*region_, end));
      WEFT_RETURN_IF_ERROR(memory_->Grow(end));
    }
    return memory_->Write(std::exchange(written_, end), bytes);
  }

  absl::StatusOr<v1::Region> Finish() override {
    if (written_ < declared_size_) {
      return BadField("data", "the stream ended after ", written_, " of the ", declared_size_,
                      " bytes that size_bytes announced");
    }
    WEFT_RETURN_IF_ERROR(memory_->Seal());
    WEFT_RETURN_IF_ERROR(CommitRegion(catalog_, region_, memory_));
    return Snapshot(catalog_, *region_);
  }

 private:
  Catalog& catalog_;
  const EntryPtr region_;
  const ClaimGuard guard_;
  const uint64_t declared_size_;
  std::shared_ptr<RegionMemory> memory_;
  uint64_t written_ = 0;
};

class ExistingRegionWriter final : public RegionWriter {
 public:
  ExistingRegionWriter(Catalog& catalog, EntryPtr region, uint64_t offset)
      : catalog_(catalog), region_(std::move(region)), start_(offset), offset_(offset) {}

  ~ExistingRegionWriter() override {
    // After Finish, or if Begin failed, there is no fill of ours and this does nothing.
    const FillOutcome outcome = offset_ == start_ ? FillOutcome::kUntouched : FillOutcome::kPartial;
    FinishFill(catalog_, region_, fill_id_, outcome).IgnoreError();
  }

  absl::Status Begin() {
    WEFT_ASSIGN_OR_RETURN(memory_, StartFill(catalog_, region_, fill_id_, Filler::kStream));
    return absl::OkStatus();
  }

  absl::Status Append(std::string_view bytes) override {
    if (!RangeFits(offset_, bytes.size(), memory_->size())) {
      return PastTheEnd("data", *region_, memory_->size());
    }
    const uint64_t offset = std::exchange(offset_, offset_ + bytes.size());
    return NoteLoss(catalog_, region_, memory_, memory_->Write(offset, bytes));
  }

  absl::StatusOr<v1::Region> Finish() override {
    // A part, however well written, makes a region no more whole than it was.
    const bool whole = start_ == 0 && offset_ == memory_->size();
    if (!whole && offset_ != start_) WEFT_RETURN_IF_ERROR(SyncRegion(*catalog_.pool, *memory_));
    WEFT_RETURN_IF_ERROR(FinishFill(catalog_, region_, fill_id_,
                                    whole ? FillOutcome::kWhole : FillOutcome::kUntouched));
    return Snapshot(catalog_, *region_);
  }

 private:
  Catalog& catalog_;
  const EntryPtr region_;
  const uint64_t fill_id_ = RandomId();
  const uint64_t start_;
  uint64_t offset_;
  std::shared_ptr<RegionMemory> memory_;
};

class RepeatWriter final : public RegionWriter {
 public:
  explicit RepeatWriter(v1::Region region) : region_(std::move(region)) {}

  absl::Status Append(std::string_view /*bytes*/) override { return absl::OkStatus(); }
  absl::StatusOr<v1::Region> Finish() override { return region_; }

 private:
  const v1::Region region_;
};

}  // namespace

absl::StatusOr<RegionReader> RegionReader::Open(Catalog& catalog, const std::string& name,
                                                uint64_t offset, uint64_t length,
                                                bool allow_incomplete) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  RegionReader reader;
  const std::lock_guard lock(catalog.mutex);
  WEFT_ASSIGN_OR_RETURN(reader.entry_, catalog.Find(Kind::kRegion, name));
  const Entry& entry = *reader.entry_;
  WEFT_RETURN_IF_ERROR(CheckHasMemory(entry));
  if (!allow_incomplete) WEFT_RETURN_IF_ERROR(CheckWhole(entry));
  const uint64_t size = entry.memory->size();
  if (!RangeFits(offset, length, size)) {
    return PastTheEnd(offset > size ? "offset" : "length", entry, size);
  }
  reader.catalog_ = &catalog;
  reader.memory_ = entry.memory;
  reader.region_ = entry.region();
  reader.offset_ = offset;
  reader.end_ = length == 0 ? size : offset + length;
  return reader;
}

absl::Status RegionReader::Next(std::string& out) {
  out.resize(std::min(kPieceBytes, end_ - offset_));
  const absl::Status read = memory_->Read(offset_, std::as_writable_bytes(std::span(out)));
  WEFT_RETURN_IF_ERROR(NoteLoss(*catalog_, entry_, memory_, read));
  offset_ += out.size();
  // Checked after the copy, so that no piece of a later fill passes for one of this.
  const std::lock_guard lock(catalog_->mutex);
  if (entry_->memory == memory_ && entry_->region().generation() == region_.generation()) {
    return absl::OkStatus();
  }
  return Error(kAborted, Describe(entry_->name), " was deleted or rewritten during the read");
}

absl::StatusOr<std::unique_ptr<RegionWriter>> RegionWriter::ForExisting(Catalog& catalog,
                                                                        const std::string& name,
                                                                        uint64_t offset) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  std::unique_lock lock(catalog.mutex);
  WEFT_ASSIGN_OR_RETURN(EntryPtr region, catalog.Find(Kind::kRegion, name));
  const uint64_t size = region->region().size_bytes();
  lock.unlock();
  if (offset > size) return PastTheEnd("offset", *region, size);
  auto writer = std::make_unique<ExistingRegionWriter>(catalog, std::move(region), offset);
  WEFT_RETURN_IF_ERROR(writer->Begin());
  return writer;
}

absl::StatusOr<std::unique_ptr<RegionWriter>> RegionWriter::ForClaimed(Catalog& catalog,
                                                                       EntryPtr region) {
  auto writer = std::make_unique<NewRegionWriter>(catalog, std::move(region));
  WEFT_RETURN_IF_ERROR(writer->Begin());
  return writer;
}

std::unique_ptr<RegionWriter> RegionWriter::ForRepeat(v1::Region region) {
  return std::make_unique<RepeatWriter>(std::move(region));
}

}  // namespace weft::resources
