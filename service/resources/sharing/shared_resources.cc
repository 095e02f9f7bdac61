#include "service/resources/sharing/shared_resources.h"

#include <iterator>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"

namespace weft {
namespace {

using enum FairShare::Bound;

struct Row {
  const char* name;  // The API and the metrics show this.
  const char* what;
  const char* fix;
  FairShare::Bound bound = kFirm;
  uint64_t capacity = UINT32_MAX;    // This holds until it is set or measured.
  uint64_t Usage::*quota = nullptr;  // The quota that bounds a fabric's use of it, if one does.
};

constexpr Row kRows[] = {
    {.name = "region_budget_bytes",
     .what = "the node's region budget",
     .fix = "delete regions, purge what `weftctl list set-aside` shows, or raise --region-budget",
     .quota = &Usage::registered_bytes},
    {.name = "region_memory_bytes",
     .what = "what the gateway's memory limit leaves for regions that are not retained",
     .fix = "delete regions, retain this one, or give the gateway more memory",
     .quota = &Usage::registered_bytes},
    {.name = "region_directory_bytes",
     .what = "the space in the region directory",
     .fix = "delete regions, purge what `weftctl list set-aside` shows, or give --region-dir more "
            "room",
     .quota = &Usage::registered_bytes},
    {.name = "attachments",
     .what = "the gateway's attachments",
     .fix = "close one, or raise --max-attachments"},
    {.name = "descriptors",
     .what = "the gateway's file descriptors",
     .fix = "close endpoints, regions or programs, or raise the gateway's RLIMIT_NOFILE"},
    {.name = "passing_requests",
     .what = "the places for requests that carry descriptors",
     .fix = "raise the gateway's RLIMIT_NOFILE",
     .bound = kElastic},
    {.name = "unread_packets",
     .what = "the places for packets with descriptors that programs have not read",
     .fix = "let stopped programs run, or raise the gateway's RLIMIT_NOFILE",
     .bound = kElastic},
    {.name = "mappings",
     .what = "the gateway's memory mappings",
     .fix = "close endpoints or regions, or raise vm.max_map_count and restart the gateway"},
    {.name = "address_space_bytes",
     .what = "the gateway's address space",
     .fix = "close endpoints or regions, or lift the gateway's RLIMIT_AS if it has one"},
    {.name = "gateway_memory_bytes",
     .what = "the memory in which the gateway keeps track of resources",
     .fix = "remove resources or their labels, or raise the gateway's memory limit",
     .bound = kElastic},
    {.name = "stored_resources",
     .what = "the places for provisioned resources",
     .fix = "delete some",
     .bound = kElastic,
     .capacity = 262'144},
    {.name = "transfers",
     .what = "the places for running transfers",
     .fix = "wait for one, or cancel one",
     .bound = kElastic,
     .capacity = 64,
     .quota = &Usage::transfers},
    {.name = "endpoint_series", .what = "the endpoints with series", .fix = "", .capacity = 4096},
    {.name = "domain_series", .what = "the domains with series", .fix = "", .capacity = 256},
    {.name = "watches",
     .what = "the places for watches",
     .fix = "close one",
     .bound = kElastic,
     .capacity = 512},
    {.name = "calls",
     .what = "the places for calls in progress",
     .fix = "end one",
     .bound = kElastic,
     .capacity = 1024},
};
static_assert(std::size(kRows) == kSharedCount);

constexpr std::array<Shared, kSharedCount> kAll = [] {
  std::array<Shared, kSharedCount> all{};
  for (size_t index = 0; index < all.size(); ++index) all[index] = static_cast<Shared>(index);
  return all;
}();

const Row& RowOf(Shared resource) { return kRows[static_cast<size_t>(resource)]; }

std::string Format(Shared resource, uint64_t amount) {
  return std::string_view(RowOf(resource).name).ends_with("_bytes")
             ? text::FormatApproximateSize(static_cast<double>(amount))
             : absl::StrCat(amount);
}

}  // namespace

struct Holding::Taken {
  Taken(std::shared_ptr<SharedResources> from, FabricId by) : owner(std::move(from)), fabric(by) {}
  Taken(const Taken&) = delete;
  Taken& operator=(const Taken&) = delete;
  ~Taken() {
    const std::lock_guard lock(owner->mutex_);
    for (const Shared resource : kAll) {
      if (amounts[resource] != 0) owner->share(resource).GiveBack(fabric, amounts[resource]);
    }
  }

  const std::shared_ptr<SharedResources> owner;
  const FabricId fabric;
  Amounts amounts;  // Guarded by the owner's mutex.
};

SharedResources::SharedResources() {
  for (const Shared resource : kAll) {
    share(resource) = FairShare(RowOf(resource).capacity, RowOf(resource).bound);
  }
}

void SharedResources::SetCapacity(Shared resource, uint64_t capacity) {
  const std::lock_guard lock(mutex_);
  share(resource).set_capacity(capacity);
}

void SharedResources::MeasureCapacity(Shared resource, Measure measure) {
  const std::lock_guard lock(mutex_);
  measures_[static_cast<size_t>(resource)] = std::move(measure);
}

void SharedResources::Remeasure(Shared resource) {
  std::unique_lock lock(mutex_);
  const Measure measure = measures_[static_cast<size_t>(resource)];
  const uint64_t used = share(resource).used();
  lock.unlock();
  if (measure) SetCapacity(resource, measure(used));
}

void SharedResources::SetFabric(FabricId fabric, const std::string& name,
                                const QuotaUsage& limits) {
  refusals_.AddFabric(fabric, name);
  const std::lock_guard lock(mutex_);
  fabrics_[fabric] = {name, limits.weight};
  for (const Shared resource : kAll) {
    const auto quota = RowOf(resource).quota;
    share(resource).SetTenant(fabric, limits.weight, quota != nullptr ? limits.quota.*quota : 0);
  }
}

void SharedResources::RemoveFabric(FabricId fabric) {
  refusals_.RemoveFabric(fabric);
  const std::lock_guard lock(mutex_);
  fabrics_.erase(fabric);
  for (FairShare& each : shares_) each.RemoveTenant(fabric);
}

absl::StatusOr<Holding> SharedResources::Take(FabricId fabric, const Amounts& amounts) {
  Holding holding;
  WEFT_RETURN_IF_ERROR(Change(holding, fabric, amounts));
  return holding;
}

absl::StatusOr<Holding> SharedResources::Take(FabricId fabric, Shared resource, uint64_t amount) {
  return Take(fabric, {{resource, amount}});
}

std::optional<Holding> SharedResources::TryTake(FabricId fabric, Shared resource) {
  Remeasure(resource);
  std::optional<Holding> holding;
  const std::lock_guard lock(mutex_);
  if (share(resource).Room(fabric) != 0) Set(holding.emplace(), fabric, {{resource, 1}});
  return holding;
}

absl::Status SharedResources::Change(Holding& holding, FabricId fabric, const Amounts& amounts) {
  for (const Shared resource : kAll) {
    if (amounts[resource] != 0) Remeasure(resource);
  }
  std::unique_lock lock(mutex_);
  for (const Shared resource : kAll) {
    const uint64_t held = holding.taken_ != nullptr ? holding.taken_->amounts[resource] : 0;
    const uint64_t wanted = amounts[resource];
    if (wanted <= held || wanted - held <= share(resource).Room(fabric)) continue;
    absl::Status refusal = Refusal(fabric, resource, wanted - held);
    lock.unlock();
    refusals_.Report(fabric, Refusals::Kind::kShare, RowOf(resource).name,
                     absl::StrCat(refusal.message()));
    return refusal;
  }
  Set(holding, fabric, amounts);
  return absl::OkStatus();
}

void SharedResources::Force(Holding& holding, FabricId fabric, const Amounts& amounts) {
  const std::lock_guard lock(mutex_);
  Set(holding, fabric, amounts);
}

void SharedResources::Set(Holding& holding, FabricId fabric, const Amounts& amounts) {
  if (holding.taken_ == nullptr) {
    holding.taken_ = std::make_shared<Holding::Taken>(shared_from_this(), fabric);
  }
  WEFT_CHECK(holding.taken_->fabric == fabric);
  const Amounts before = std::exchange(holding.taken_->amounts, amounts);
  for (const Shared resource : kAll) {
    share(resource).Take(fabric, amounts[resource]);
    if (before[resource] != 0) share(resource).GiveBack(fabric, before[resource]);
  }
}

absl::Status SharedResources::Refusal(FabricId fabric, Shared resource, uint64_t amount) {
  const FairShare& shares = share(resource);
  const auto known = fabrics_.find(fabric);
  const uint64_t held = shares.held(fabric);
  const uint64_t room = shares.Room(fabric);
  std::string message =
      absl::StrCat(known != fabrics_.end() ? "fabric " + known->second.name : "the caller",
                   " needs ", Format(resource, amount), " more of ", RowOf(resource).what,
                   ", and holds ", Format(resource, held), " where its share is ",
                   Format(resource, held + room), " of ", Format(resource, shares.capacity()));
  if (shares.used() > held) {
    absl::StrAppend(&message, ", with ", Format(resource, shares.used() - held), " held by others");
  }
  if (shares.free() > room) {
    absl::StrAppend(&message, ", with ", Format(resource, shares.free() - room),
                    " kept for other fabrics");
  }
  absl::StrAppend(&message, ": ", RowOf(resource).fix);
  if (amount <= shares.free() && known != fabrics_.end()) {
    absl::StrAppend(&message, ". A higher weight gives a fabric a larger share");
  }
  return absl::ResourceExhaustedError(message);
}

FairShare SharedResources::Divide(uint64_t capacity) const {
  const std::lock_guard lock(mutex_);
  return EmptyShares(capacity);
}

FairShare SharedResources::EmptyShares(uint64_t capacity) const {
  FairShare shares(capacity);
  for (const auto& [id, fabric] : fabrics_) shares.SetTenant(id, fabric.weight);
  return shares;
}

std::vector<bool> SharedResources::Allot(Shared resource, const std::vector<FabricId>& claims) {
  std::map<FabricId, uint64_t> allotted;
  for (const FabricId fabric : claims) ++allotted[fabric];
  {
    const std::lock_guard lock(mutex_);
    FairShare& shares = share(resource) = EmptyShares(share(resource).capacity());
    // Nothing needs to be kept for later, so each fabric's quota is what it claims now.
    for (const auto& [id, fabric] : fabrics_) {
      const auto claimed = allotted.find(id);
      if (claimed == allotted.end()) shares.RemoveTenant(id);
      if (claimed != allotted.end()) shares.SetTenant(id, fabric.weight, claimed->second);
    }
    for (auto& [fabric, count] : allotted) {
      count = std::min(count, shares.Room(fabric));
      shares.Take(fabric, count);
    }
  }
  std::vector<bool> answers;
  answers.reserve(claims.size());
  for (const FabricId fabric : claims) {
    uint64_t& left = allotted[fabric];
    answers.push_back(left != 0);
    if (left != 0) --left;
  }
  return answers;
}

SharedUsage SharedResources::Describe(Shared resource) {
  Remeasure(resource);
  const std::lock_guard lock(mutex_);
  const FairShare& shares = share(resource);
  SharedUsage usage{
      .name = RowOf(resource).name, .capacity = shares.capacity(), .used = shares.used()};
  for (const auto& [id, fabric] : fabrics_) {
    usage.fabrics[fabric.name] = {shares.held(id), shares.held(id) + shares.Room(id)};
  }
  return usage;
}

std::vector<SharedUsage> SharedResources::DescribeAll() {
  std::vector<SharedUsage> all;
  all.reserve(kAll.size());
  for (const Shared resource : kAll) all.push_back(Describe(resource));
  return all;
}

}  // namespace weft
