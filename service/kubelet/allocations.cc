#include "service/kubelet/allocations.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "service/text/quote.h"

namespace weft::kubelet {
namespace {

// The kubelet allocates for all of a pod's containers in one go, before it starts any.
constexpr std::chrono::seconds kLongestAdmission(10);

uint64_t MicrosecondsSinceEpoch() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

}  // namespace

Result<std::unique_ptr<Allocations>> Allocations::Open(const std::filesystem::path& pod_dir,
                                                       uint32_t slots) {
  PodDirectory directory(pod_dir);
  WEFT_ASSIGN_OR_RETURN(UniqueFd lock, directory.Claim());
  std::unique_ptr<Allocations> allocations(
      new Allocations(std::move(directory), std::move(lock), slots));
  WEFT_RETURN_IF_ERROR(allocations->Rescan());
  return allocations;
}

Allocations::Allocations(PodDirectory directory, UniqueFd lock, uint32_t slots)
    : directory_(std::move(directory)), lock_(std::move(lock)) {
  devices_.reserve(slots);
  for (uint32_t slot = 0; slot < slots; ++slot) devices_.push_back(Concat("slot-", slot));
}

std::vector<std::string> Allocations::Prefer(const std::vector<std::string>& available,
                                             const std::vector<std::string>& required,
                                             size_t count) {
  std::set<AllocationId> oldest_first;
  const std::lock_guard lock(mutex_);
  for (const std::string& device : available) {
    if (std::ranges::count(required, device) > 0) continue;
    const auto held = current_.find(device);
    if (held != current_.end()) held->second.free = true;
    oldest_first.insert(held != current_.end() ? held->second.id : AllocationId{0, device});
  }
  std::vector<std::string> chosen = required;
  for (const AllocationId& id : oldest_first) {
    if (chosen.size() < count) chosen.push_back(id.device);
  }
  return chosen;
}

Result<std::filesystem::path> Allocations::Allocate(const std::vector<std::string>& devices) {
  if (devices.empty()) return Status(ErrorCode::kInvalidArgument, "the request names no device");
  for (const std::string& device : devices) {
    if (std::ranges::count(devices_, device) > 0) continue;
    return Status(ErrorCode::kInvalidArgument, Concat("there is no device ", text::Quote(device),
                                                      ": the last is ", devices_.back()));
  }
  const std::lock_guard lock(mutex_);
  for (const std::string& device : devices) WEFT_RETURN_IF_ERROR(Renew(device));
  RemoveOldest();
  ++allocated_count_;
  return directory_.PathOf(current_.at(std::ranges::min(devices)).id);
}

Status Allocations::Renew(const std::string& device) {
  // The kubelet passes an init container's device on within its pod, and lists only the last
  // holder. Sharing the directory names both. A device for another pod is first offered to Prefer
  // as free.
  if (const auto found = current_.find(device); found != current_.end()) {
    const Current& held = found->second;
    if (!held.free && !held.named && Now() < held.shareable_until) return {};
  }
  // The clock keeps names apart even from those of directories that were lost.
  const AllocationId id{std::max(last_serial_ + 1, MicrosecondsSinceEpoch()), device};
  WEFT_RETURN_IF_ERROR(directory_.Create(id));
  Record({.id = id, .shareable_until = Now() + kLongestAdmission});
  return {};
}

void Allocations::Record(Current allocation) {
  last_serial_ = std::max(last_serial_, allocation.id.serial);
  const auto [held, is_new] = current_.try_emplace(allocation.id.device, allocation);
  if (is_new) return;
  if (held->second.id < allocation.id) std::swap(held->second, allocation);
  ended_.insert(allocation.id);
}

void Allocations::RemoveOldest() {
  for (; ended_.size() > devices_.size(); ended_.erase(ended_.begin())) {
    // A directory that cannot be removed is found again by Rescan.
    const Status removed = directory_.Remove(*ended_.begin());
    if (!removed.ok()) spdlog::warn("{}", removed.message());
  }
}

std::vector<AllocationId> Allocations::Unnamed() const {
  std::vector<AllocationId> unnamed;
  const std::lock_guard lock(mutex_);
  for (const auto& [device, held] : current_) {
    if (!held.named && !held.free) unnamed.push_back(held.id);
  }
  return unnamed;
}

Status Allocations::Name(const std::vector<AllocationId>& asked, const Holders& holders) {
  const std::lock_guard lock(mutex_);
  for (const AllocationId& id : asked) {
    Current& held = current_.at(id.device);
    const auto listed = holders.find(id.device);
    // If two pods are listed for a device, one has ended, and there is no telling which.
    if (held.id != id || listed == holders.end() || listed->second.size() != 1) continue;
    const std::optional<PodName> pod = PodName::Parse(*listed->second.begin());
    if (!pod) continue;
    WEFT_RETURN_IF_ERROR(directory_.WritePod(id, *pod));
    held.named = true;
    spdlog::info("pod {} has {}", pod->ToString(), directory_.PathOf(id).string());
  }
  return {};
}

Status Allocations::Rescan() {
  const std::lock_guard lock(mutex_);
  WEFT_ASSIGN_OR_RETURN(const auto found, directory_.List());
  for (const auto& [id, has_pod] : found) {
    const auto held = current_.find(id.device);
    if (ended_.contains(id) || (held != current_.end() && held->second.id == id)) continue;
    WEFT_RETURN_IF_ERROR(directory_.Adopt(id));
    Record({.id = id, .named = has_pod && !directory_.ReadPod(id).empty()});
  }
  return {};
}

uint64_t Allocations::allocated_count() const {
  const std::lock_guard lock(mutex_);
  return allocated_count_;
}

}  // namespace weft::kubelet
