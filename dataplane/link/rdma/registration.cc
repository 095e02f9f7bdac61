#include "dataplane/link/rdma/registration.h"

#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"
#include "dataplane/link/rdma/protection_domain.h"

namespace weft {
namespace {

// A device may give an old key to a new registration. If that had the old address too, a peer that
// missed a recall could read it and never know. So each gets addresses of its own, which come round
// again only after 128 TiB. They keep their place within a huge page, so that those can be used.
uint64_t FreshAddress(ConstBytes memory) {
  constexpr uint64_t kHugePage = 2 * kMiB;
  constexpr uint64_t kAddresses = uint64_t{1} << 47;
  static std::atomic<uint64_t> next = 0;
  const uint64_t in_page = reinterpret_cast<uintptr_t>(memory.data()) % kHugePage;
  return next.fetch_add(RoundUp(in_page + memory.size(), kHugePage)) % kAddresses + in_page;
}

}  // namespace

ConstBytes ReadableRange::Encode(std::span<std::byte, kMaxEncodedSize> out) const {
  size_t size = 0;
  const auto put = [&](const auto& field) {
    std::memcpy(out.data() + size, &field, sizeof field);
    size += sizeof field;
  };
  put(address);
  put(length);
  put(rails);
  for (uint32_t left = rails; left != 0; left &= left - 1) put(keys[std::countr_zero(left)]);
  return out.first(size);
}

std::optional<ReadableRange> ReadableRange::Decode(ConstBytes& bytes) {
  ReadableRange range;
  if (!Take(bytes, range.address) || !Take(bytes, range.length) || !Take(bytes, range.rails) ||
      range.rails == 0 || !RangeFits(range.address, range.length, UINT64_MAX)) {
    return std::nullopt;
  }
  for (uint32_t left = range.rails; left != 0; left &= left - 1) {
    if (!Take(bytes, range.keys[std::countr_zero(left)])) return std::nullopt;
  }
  return range;
}

Result<std::shared_ptr<const RdmaRegistration>> RdmaRegistration::Create(
    std::vector<std::shared_ptr<ProtectionDomain>> domains, MutableBytes memory,
    MemoryAccess access, std::shared_ptr<const void> keep_alive, const RegistrationOwner& owner) {
  if (memory.empty()) return Status(ErrorCode::kInvalidArgument, "there is no memory to register");
  std::unique_ptr<RdmaRegistration> made(new RdmaRegistration);
  made->owner_.tenant = owner.tenant;
  made->keep_alive_ = std::move(keep_alive);
  made->domains_ = std::move(domains);
  made->memory_ = memory;
  made->access_ = access;
  // Our own reads name their destination by its pointer.
  made->address_ =
      access.read_into ? reinterpret_cast<uintptr_t>(memory.data()) : FreshAddress(memory);
  made->parts_.resize(made->domains_.size());

  // All rails split at the same offsets, so that a piece can move from one to another.
  uint64_t limit = UINT64_MAX;
  RailMask rails = 0;
  for (size_t rail = 0; rail < made->domains_.size(); ++rail) {
    if (made->domains_[rail] == nullptr) continue;
    limit = std::min(limit, made->domains_[rail]->info().max_registration_size);
    rails |= BitOf(rail);
  }
  if (rails == 0) {
    return Status(ErrorCode::kInvalidArgument, "none of the fabric's devices has RDMA read");
  }
  // The device counts pages, and a part that starts within one touches one more.
  const uint64_t page = getpagesize();
  const bool aligned = reinterpret_cast<uintptr_t>(memory.data()) % page == 0;
  made->part_size_ = std::max<uint64_t>(limit / page, 2) * page - (aligned ? 0 : page);

  made->local_keys_.resize((memory.size() - 1) / made->part_size_ + 1);

  std::atomic<int> lack_of_room = 0;
  const RailOutcome outcome = OnRails(owner.tenant, rails, [&](size_t rail) {
    const int error = made->RegisterOn(rail);
    if (error == 0) return Status();
    if (error == ENOMEM || error == EPERM) lack_of_room = error;
    // A device that has failed must not take the others with it.
    made->DeregisterParts(std::exchange(made->parts_[rail], {}), made->keep_alive_);
    return PinningError(Concat("a region on ", made->domains_[rail]->info().name), memory.size(),
                        error);
  });
  if (lack_of_room != 0) {
    made.reset();  // So that the message counts only what others have pinned.
    return PinningError(Concat("a region on ", std::popcount(rails), " device(s)"),
                        RoundUp(memory.size(), page) * std::popcount(rails), lack_of_room);
  }
  if (outcome.succeeded == 0) return outcome.failure;
  made->rails_ = outcome.succeeded;
  made->owner_ = owner;
  return std::shared_ptr<const RdmaRegistration>(
      ShareForBackgroundDeletion(std::move(made), owner.tenant));
}

RdmaRegistration::~RdmaRegistration() {
  std::vector<ibv_mr*> all;
  for (const auto& of_rail : parts_) all.insert(all.end(), of_rail.begin(), of_rail.end());
  DeregisterParts(std::move(all), std::move(keep_alive_));
}

int RdmaRegistration::RegisterOn(size_t rail) {
  const int flags = (access_.read_into ? IBV_ACCESS_LOCAL_WRITE : 0) |
                    (access_.remote_read ? IBV_ACCESS_REMOTE_READ : 0);
  for (MutableBytes rest = memory_; !rest.empty();) {
    const size_t size = std::min<uint64_t>(rest.size(), part_size_);
    const uint64_t address = address_ + (rest.data() - memory_.data());
    ibv_mr* const part = ibv_reg_mr_iova2(domains_[rail]->get(), rest.data(), size, address, flags);
    if (part == nullptr) return errno;
    local_keys_[parts_[rail].size()][rail] = part->lkey;
    parts_[rail].push_back(part);
    rest = rest.subspan(size);
  }
  return 0;
}

void RdmaRegistration::DeregisterParts(std::vector<ibv_mr*> parts,
                                       std::shared_ptr<const void> keep_alive) {
  using Needs = std::pair<decltype(domains_), std::shared_ptr<const void>>;
  Deregister(std::move(parts), std::make_shared<Needs>(domains_, std::move(keep_alive)), owner_);
}

std::optional<ReadableRange> RdmaRegistration::Describe(uint64_t offset, uint64_t length) const {
  if (!access_.remote_read || !RangeFits(offset, length, memory_.size())) return std::nullopt;
  ReadableRange range{.address = address_ + offset,
                      .length = std::min(length, BytesFrom(memory_.data() + offset)),
                      .rails = rails_};
  if (length == 0) return range;
  for (uint32_t left = rails_; left != 0; left &= left - 1) {
    const int rail = std::countr_zero(left);
    range.keys[rail] = parts_[rail][offset / part_size_]->rkey;
  }
  return range;
}

}  // namespace weft
