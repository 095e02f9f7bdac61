#include "service/resources/regions/region_streams.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/random.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

// A piece is one gRPC message, and clients take 4 MiB at most by default.
constexpr uint64_t kStreamPieceBytes = kMiB;

absl::Status PastTheEnd(const std::string& field, const Entry& region, uint64_t size) {
  return Error(kOutOfRange, field, ": goes past the end of ", Describe(region.name), ", which has ",
               size, " bytes");
}

// Passes `status` on. If it says that the region's bytes are gone, so will the region.
absl::Status NoteLoss(RegionAllocator& allocator, const EntryPtr& region,
                      std::shared_ptr<RegionMemory>& memory, const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  const std::string cause(status.message());
  allocator.ReplaceLostMemory(region, std::move(memory), cause);
  return Error(kDataLoss, Describe(region->name), " lost its bytes: ", cause);
}

v1::Region Snapshot(const Editor& editor, const Entry& region) {
  const auto lock = editor.Lock();
  return region.region();
}

class NewRegionWriter final : public RegionWriter {
 public:
  NewRegionWriter(Editor& editor, RegionAllocator& allocator, EntryPtr region)
      : editor_(editor),
        allocator_(allocator),
        region_(std::move(region)),
        guard_(editor, region_),
        declared_size_(region_->region().size_bytes()) {}

  absl::Status Begin() {
    WEFT_ASSIGN_OR_RETURN(memory_,
                          RegionMemory::Begin(allocator_.pool(), region_->fabric().fabric_id,
                                              region_->region().retain()));
    return memory_->Grow(declared_size_);
  }

  absl::Status Append(std::string_view bytes) override {
    const uint64_t end = written_ + bytes.size();
    if (end > memory_->size()) {
      if (declared_size_ != 0) return PastTheEnd("data", *region_, declared_size_);
      WEFT_RETURN_IF_ERROR(CheckRegionSize(end));
      WEFT_RETURN_IF_ERROR(Edit(editor_).Enlarge(*region_, end));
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
    WEFT_RETURN_IF_ERROR(allocator_.Commit(region_, memory_));
    return Snapshot(editor_, *region_);
  }

 private:
  Editor& editor_;
  RegionAllocator& allocator_;
  const EntryPtr region_;
  const ClaimGuard guard_;
  const uint64_t declared_size_;
  std::shared_ptr<RegionMemory> memory_;
  uint64_t written_ = 0;
};

class ExistingRegionWriter final : public RegionWriter {
 public:
  ExistingRegionWriter(Editor& editor, RegionAllocator& allocator, RegionFills& fills,
                       EntryPtr region, uint64_t offset)
      : editor_(editor),
        allocator_(allocator),
        fills_(fills),
        region_(std::move(region)),
        start_(offset),
        offset_(offset) {}

  ~ExistingRegionWriter() override {
    // After Finish, or if Begin failed, there is no fill of ours and this does nothing.
    const FillOutcome outcome = offset_ == start_ ? FillOutcome::kUntouched : FillOutcome::kPartial;
    fills_.Finish(region_, fill_id_, outcome).IgnoreError();
  }

  absl::Status Begin() {
    WEFT_ASSIGN_OR_RETURN(memory_, fills_.Start(region_, fill_id_, Filler::kStream));
    return absl::OkStatus();
  }

  absl::Status Append(std::string_view bytes) override {
    if (!RangeFits(offset_, bytes.size(), memory_->size())) {
      return PastTheEnd("data", *region_, memory_->size());
    }
    const uint64_t offset = std::exchange(offset_, offset_ + bytes.size());
    return NoteLoss(allocator_, region_, memory_, memory_->Write(offset, bytes));
  }

  absl::StatusOr<v1::Region> Finish() override {
    // A part, however well written, makes a region no more whole than it was.
    const bool whole = start_ == 0 && offset_ == memory_->size();
    if (!whole && offset_ != start_) WEFT_RETURN_IF_ERROR(SyncRegion(*allocator_.pool(), *memory_));
    WEFT_RETURN_IF_ERROR(
        fills_.Finish(region_, fill_id_, whole ? FillOutcome::kWhole : FillOutcome::kUntouched));
    return Snapshot(editor_, *region_);
  }

 private:
  Editor& editor_;
  RegionAllocator& allocator_;
  RegionFills& fills_;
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

// What is known of a region at one moment.
struct RegionState {
  v1::Region region;
  uint64_t fill_id = 0;
  std::shared_ptr<RegionMemory> memory;

  // An earlier try of this refill stopped part way.
  bool Resumes(const Refill& refill) const {
    return fill_id == refill.fill_id && region.state() == v1::Region::STATE_INCOMPLETE;
  }
};

// The caller holds the editor's lock.
RegionState ReadState(const Entry& region) {
  return {region.region(), region.handles.fill_id, region.memory};
}

absl::Status HasOwnBytes(const v1::Region& region) {
  return Error(kAlreadyExists, Describe(region.name()), " exists, with bytes of its own");
}

// Programs write through mappings unseen, so only reading tells.
absl::Status CheckBlank(const v1::Region& region, const RegionMemory& memory) {
  const std::vector<std::byte> zeros(std::min<uint64_t>(memory.size(), kMiB));
  std::vector<std::byte> piece;
  for (uint64_t offset = 0; offset < memory.size(); offset += piece.size()) {
    piece.resize(std::min<uint64_t>(zeros.size(), memory.size() - offset));
    WEFT_RETURN_IF_ERROR(memory.Read(offset, piece));
    if (std::memcmp(piece.data(), zeros.data(), piece.size()) != 0) return HasOwnBytes(region);
    this_job::Yield();
  }
  return absl::OkStatus();
}

absl::Status CheckState(const RegionState& state, const Refill& refill) {
  const v1::Region& region = state.region;
  if (region.ephemeral() || !region.retain() || region.size_bytes() != refill.origin.size_bytes()) {
    return Error(kAlreadyExists, Describe(region.name()),
                 " exists, and is not a retained region of that size");
  }
  const bool is_unwritten = region.state() == v1::Region::STATE_READY && state.fill_id == 0 &&
                            region.uid() != refill.origin.uid();
  if (is_unwritten && state.memory != nullptr && state.memory->IsShared()) {
    return Error(kAlreadyExists, Describe(region.name()),
                 " exists, and a program may be writing it");
  }
  if (is_unwritten || region.state() == v1::Region::STATE_MEMORY_LOST || state.Resumes(refill)) {
    return absl::OkStatus();
  }
  return HasOwnBytes(region);
}

// Sets `written` even if it fails.
absl::Status CopyInto(const ByteSource& bytes, const RegionMemory& memory, uint64_t& written) {
  for (std::string piece;;) {
    WEFT_RETURN_IF_ERROR(bytes(piece));
    if (piece.empty()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(memory.Write(std::exchange(written, written + piece.size()), piece));
    this_job::Yield();
  }
}

}  // namespace

absl::Status RegionReader::Next(std::string& out) {
  out.resize(std::min(kStreamPieceBytes, end_ - offset_));
  const absl::Status read = memory_->Read(offset_, std::as_writable_bytes(std::span(out)));
  WEFT_RETURN_IF_ERROR(NoteLoss(allocator_, entry_, memory_, read));
  offset_ += out.size();
  // Checked after the copy, so that no piece of a later fill passes for one of this.
  const auto lock = editor_.Lock();
  if (entry_->memory == memory_ && entry_->region().generation() == region_.generation()) {
    return absl::OkStatus();
  }
  return Error(kAborted, Describe(entry_->name), " was deleted or rewritten during the read");
}

std::unique_ptr<RegionWriter> RegionWriter::ForRepeat(v1::Region region) {
  return std::make_unique<RepeatWriter>(std::move(region));
}

absl::StatusOr<RegionReader> RegionStreams::Read(const std::string& name, uint64_t offset,
                                                 uint64_t length, bool allow_incomplete) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.Find(Kind::kRegion, name));
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  if (!allow_incomplete) WEFT_RETURN_IF_ERROR(CheckWhole(*region));
  const uint64_t size = region->memory->size();
  if (!RangeFits(offset, length, size)) {
    return PastTheEnd(offset > size ? "offset" : "length", *region, size);
  }
  return RegionReader(editor_, allocator_, region, offset, length == 0 ? size : offset + length);
}

absl::StatusOr<std::unique_ptr<RegionWriter>> RegionStreams::Write(const std::string& name,
                                                                   uint64_t offset) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  std::unique_lock lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(EntryPtr region, catalog_.Find(Kind::kRegion, name));
  const uint64_t size = region->region().size_bytes();
  lock.unlock();
  if (offset > size) return PastTheEnd("offset", *region, size);
  auto writer = std::make_unique<ExistingRegionWriter>(editor_, allocator_, fills_,
                                                       std::move(region), offset);
  WEFT_RETURN_IF_ERROR(writer->Begin());
  return writer;
}

absl::StatusOr<std::unique_ptr<RegionWriter>> RegionStreams::WriteClaimed(EntryPtr region) {
  auto writer = std::make_unique<NewRegionWriter>(editor_, allocator_, std::move(region));
  WEFT_RETURN_IF_ERROR(writer->Begin());
  return writer;
}

absl::Status RegionStreams::Reset(const EntryPtr& region, bool force) {
  const auto check = [force](const Entry& entry) {
    const v1::Region::State state = entry.region().state();
    if (force || state == v1::Region::STATE_INCOMPLETE || state == v1::Region::STATE_MEMORY_LOST) {
      return absl::OkStatus();
    }
    return Error(kFailedPrecondition, Describe(entry.name),
                 state == v1::Region::STATE_READY ? " is ready" : " is being filled",
                 ": use force to discard its bytes anyway");
  };
  if (force) {
    std::unique_lock lock = editor_.Lock();
    const bool awaited = region->awaited.has_value();
    lock.unlock();
    if (awaited) {
      allocator_.ReplaceLostMemory(region, nullptr, "it was reset before they came back");
    }
  }
  const uint64_t fill_id = RandomId();
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> memory,
                        fills_.Start(region, fill_id, Filler::kStream, check));
  const std::string zeros(std::min(kMiB, memory->size()), '\0');
  for (uint64_t offset = 0; offset < memory->size(); offset += zeros.size()) {
    absl::Status written =
        memory->Write(offset, std::string_view{zeros}.substr(0, memory->size() - offset));
    this_job::Yield();
    if (written.ok()) continue;
    fills_.Finish(region, fill_id, FillOutcome::kPartial).IgnoreError();
    if (absl::IsDataLoss(written)) allocator_.ReplaceLostMemory(region, memory, MessageOf(written));
    return written;
  }
  return fills_.Finish(region, fill_id, FillOutcome::kWhole, /*new_keys=*/true);
}

absl::Status RegionStreams::CheckRefill(const EntryPtr& region, const Refill& refill) {
  std::unique_lock lock = editor_.Lock();
  const RegionState state = ReadState(*region);
  lock.unlock();
  WEFT_RETURN_IF_ERROR(CheckState(state, refill));
  if (state.memory == nullptr || state.Resumes(refill)) return absl::OkStatus();
  return CheckBlank(state.region, *state.memory);
}

absl::Status RegionStreams::RunRefill(const EntryPtr& region, const Refill& refill,
                                      const ByteSource& bytes) {
  // Starting a fill disturbs a region's users, so it is not tried on one that has bytes.
  WEFT_RETURN_IF_ERROR(CheckRefill(region, refill));
  RegionState before;
  const auto check = [&](const Entry& entry) {
    before = ReadState(entry);
    return CheckState(before, refill);
  };
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> memory,
                        fills_.Start(region, refill.fill_id, Filler::kStream, check));
  absl::Status status =
      before.Resumes(refill) ? absl::OkStatus() : CheckBlank(before.region, *memory);
  uint64_t written = 0;
  if (status.ok()) status = CopyInto(bytes, *memory, written);
  FillOutcome outcome = written == 0 ? FillOutcome::kUntouched : FillOutcome::kPartial;
  if (status.ok() && refill.origin.state() == v1::Region::STATE_READY) {
    outcome = FillOutcome::kWhole;
  }
  // Only a whole fill is synced as it ends, and the caller may now discard its own copy.
  if (status.ok() && outcome == FillOutcome::kPartial) {
    status = SyncRegion(*allocator_.pool(), *memory);
  }
  status.Update(fills_.Finish(region, refill.fill_id, outcome));
  return status;
}

}  // namespace weft::resources
