#include "weft/region.h"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <mutex>
#include <optional>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/library/client/handles.h"

namespace weft {
namespace internal {
namespace {

struct AttachedRegion : RegionHandle {
  explicit AttachedRegion(std::shared_ptr<Attachment> owner) : attachment(std::move(owner)) {
    fabric = attachment->welcome().fabric;
  }
  AttachedRegion(const AttachedRegion&) = delete;
  AttachedRegion& operator=(const AttachedRegion&) = delete;

  ~AttachedRegion() {
    attachment->UnwatchMapping(*this);
    if (draft && key == 0) attachment->DiscardDraft(*draft, !abandoned);
    if (!created_here) {
      // The lock tells the gateway that we map it. A peer that we sent from it shares the file.
      const struct flock unlock { .l_type = F_UNLCK, .l_whence = SEEK_SET };
      if (fd.valid()) fcntl(fd.get(), F_OFD_SETLK, &unlock);
      return;
    }
    // Those who map it learn at once, gateway or none.
    memory.Revoke();
    attachment->CloseRegion(key, !abandoned);
  }

  const std::shared_ptr<Attachment> attachment;
  bool created_here = false;                 // It is deleted when we let go.
  std::optional<attach::DraftRegion> draft;  // Set if it began as a draft.
  std::mutex commit_mutex;
  // Its Region went first, so this ends inside a poll, which must not wait for the gateway.
  mutable std::atomic<bool> abandoned = false;
};

// Allocating more than the machine has would wake the OOM killer rather than fail.
Status CheckSize(size_t size) {
  if (size == 0) return {ErrorCode::kInvalidArgument, "a region needs a size of at least 1 byte"};
  struct sysinfo machine {};
  sysinfo(&machine);
  const uint64_t most = std::min<uint64_t>(kMaxRegionBytes, machine.totalram * machine.mem_unit);
  if (size <= most) return {};
  return {ErrorCode::kResourceExhausted,
          Concat("a region of ", size, " bytes exceeds this machine's memory of ", most)};
}

}  // namespace

RegionState::~RegionState() {
  static_cast<const AttachedRegion&>(*handle_).abandoned = handle_.use_count() > 1;
}

Result<std::shared_ptr<RegionState>> RegionState::Create(
    const std::shared_ptr<Attachment>& attachment, size_t size, const RegionOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckSize(size));
  auto region = std::make_shared<AttachedRegion>(attachment);
  WEFT_ASSIGN_OR_RETURN(region->fd, attachment->CreateMemory("weft-region", RegionFileSize(size)));
  WEFT_ASSIGN_OR_RETURN(region->memory, MemoryObject::MapRegion(region->fd.get(), size));

  // The trailer is all that the gateway touches now, so its quota gets a say before the memory
  // is spent.
  WEFT_RETURN_IF_ERROR(AllocatePages(region->fd.get(), RegionTrailerOffset(size), 1));
  const attach::CreateRegion request{.name = options.name,
                                     .size = size,
                                     .domain_access = options.domain_access,
                                     .fabric_access = options.fabric_access};
  WEFT_ASSIGN_OR_RETURN(auto reply, attachment->CreateRegion(request, region->fd.get()));
  region->created_here = true;
  region->name = std::move(reply.name);
  region->gateway = attachment->welcome().gateway;
  region->key = reply.key;
  region->size = size;
  region->access = Access::kReadWrite;
  region->domain_may_map = options.domain_access == Access::kReadWrite;
  WEFT_RETURN_IF_ERROR(AllocatePages(region->fd.get(), 0, size));
  attachment->regions().Add(region);
  return std::make_shared<RegionState>(std::move(region));
}

Result<std::shared_ptr<RegionState>> RegionState::Draft(
    const std::shared_ptr<Attachment>& attachment, size_t size, const DraftOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckSize(size));
  auto region = std::make_shared<AttachedRegion>(attachment);
  if (!options.retain) {
    WEFT_ASSIGN_OR_RETURN(region->fd,
                          attachment->CreateMemory("weft-region", RegionFileSize(size)));
  }
  const attach::DraftRegion request{.number = RandomId(),
                                    .name = options.name,
                                    .size = size,
                                    .domain_access = options.domain_access,
                                    .fabric_access = options.fabric_access,
                                    .retain = options.retain};
  WEFT_ASSIGN_OR_RETURN(auto answer, attachment->HoldDraft(request, region->fd.get()));
  region->draft = request;
  region->name = std::move(answer.reply.name);
  region->gateway = attachment->welcome().gateway;
  region->size = size;
  region->access = Access::kReadWrite;
  if (options.retain) {
    if (answer.fds.empty()) return SystemError(Concat("drafting ", region->name), EMFILE);
    region->fd = std::move(answer.fds[0]);
  } else {
    WEFT_RETURN_IF_ERROR(AllocatePages(region->fd.get(), 0, RegionFileSize(size)));
  }
  WEFT_ASSIGN_OR_RETURN(region->memory, MemoryObject::MapRegion(region->fd.get(), size));
  attachment->WatchDraft(request, region->fd.get());
  return std::make_shared<RegionState>(std::move(region));
}

Status RegionState::Commit() {
  // Operations see the handle as constant, so none may hold it now.
  auto& region = const_cast<AttachedRegion&>(static_cast<const AttachedRegion&>(*handle_));
  const std::lock_guard lock(region.commit_mutex);
  if (!region.draft) return {ErrorCode::kInvalidArgument, Concat(region.name, " is not a draft")};
  if (region.key != 0) return {};
  if (handle_.use_count() > 1) {
    return {ErrorCode::kBusy,
            Concat("operations still use ", region.name, "; wait for them first")};
  }
  Attachment& attachment = *region.attachment;
  WEFT_ASSIGN_OR_RETURN(region.key, attachment.CommitDraft(*region.draft, region.fd.get()));
  region.created_here = region.draft->retain == 0;
  region.domain_may_map = region.draft->domain_access == Access::kReadWrite;
  if (!region.created_here) attachment.WatchMapping(region);
  attachment.regions().Add(handle_);
  return {};
}

Result<std::shared_ptr<RegionState>> RegionState::Open(
    const std::shared_ptr<Attachment>& attachment, std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(auto answer, attachment->OpenRegion(std::string(name)));
  auto region = std::make_shared<AttachedRegion>(attachment);
  region->name = std::move(answer.reply.name);
  region->gateway = answer.reply.gateway;
  region->key = answer.reply.key;
  region->size = answer.reply.size;
  region->access = answer.reply.access;
  region->known_generation = answer.reply.generation;
  if (!answer.fds.empty()) {
    region->fd = std::move(answer.fds[0]);
    region->domain_may_map = true;
    WEFT_ASSIGN_OR_RETURN(region->memory, MemoryObject::MapRegion(region->fd.get(), region->size));
    attachment->WatchMapping(*region);
    attachment->regions().Add(region);
  }
  return std::make_shared<RegionState>(std::move(region));
}

}  // namespace internal

Region::Region() = default;
Region::Region(std::shared_ptr<internal::RegionState> state) : state_(std::move(state)) {}
Region::Region(Region&&) noexcept = default;
Region::~Region() { internal::Drop(state_); }

Region& Region::operator=(Region&& other) noexcept {
  Region old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

const std::string& Region::name() const {
  return state_ != nullptr ? state_->handle()->name : internal::NoName();
}

size_t Region::size() const { return state_ != nullptr ? state_->handle()->size : 0; }

Access Region::access() const {
  return state_ != nullptr ? state_->handle()->access : Access::kNone;
}

std::span<std::byte> Region::bytes() const {
  return state_ != nullptr ? state_->handle()->memory.bytes() : std::span<std::byte>();
}

std::shared_ptr<const void> Region::KeepMapped() const {
  return state_ != nullptr ? state_->handle()->memory.mapping() : nullptr;
}

Result<uint64_t> Region::Generation() const {
  if (!internal::IsOpen(state_)) return internal::NotOpen("region");
  const RegionHandle& region = *state_->handle();
  if (!region.memory.mapped()) {
    return Status(ErrorCode::kNotSupported,
                  Concat(region.name, " is not mapped here; Endpoint::Read checks for itself"));
  }
  // The caller's earlier reads of the bytes must not pass this one.
  std::atomic_thread_fence(std::memory_order_acquire);
  const MemoryObject::AccessCheck now = region.memory.BeginAccess(region.key);
  if (!now.is_live()) {
    return Status(ErrorCode::kInvalidKey,
                  Concat(region.name, " was deleted, or its key has changed"));
  }
  if (now.was_whole()) return now.generation();
  return Status(ErrorCode::kDataLoss,
                Concat(region.name, " is being filled, or was left incomplete"));
}

Status Region::Commit() {
  return internal::IsOpen(state_) ? state_->Commit() : internal::NotOpen("region");
}

Status Region::Close() {
  if (internal::IsOpen(state_) && state_->handle().use_count() > 1) {
    return {ErrorCode::kBusy, Concat("operations still use ", name(), "; wait for them first")};
  }
  internal::Drop(state_);
  return {};
}

}  // namespace weft
