#include "service/reconciler/region_maker.h"

#include <pthread.h>

#include <algorithm>

#include "service/text/annotate.h"
#include "weft/v1/resources.pb.h"

namespace weft::reconciler {

RegionMaker::RegionMaker(ctl::PlanTarget& target, std::function<void()> on_done)
    : target_(target),
      on_done_(std::move(on_done)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void RegionMaker::Add(const ctl::Declaration& region) {
  const std::lock_guard lock(mutex_);
  queue_.emplace(dynamic_cast<const v1::Region&>(*region.resource).size_bytes(), region.Copy());
  ++fabrics_[region.name.ids.front()].left;
  changed_.notify_all();
}

void RegionMaker::Cancel(const std::string& fabric) {
  const std::lock_guard lock(mutex_);
  const size_t dropped = std::erase_if(
      queue_, [&](const auto& each) { return each.second.name.ids.front() == fabric; });
  if (dropped > 0) fabrics_[fabric].left -= dropped;
}

std::optional<absl::Status> RegionMaker::TakeOutcome(const std::string& fabric) {
  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) return absl::OkStatus();
  if (found->second.left > 0) return std::nullopt;
  return fabrics_.extract(found).mapped().failure;
}

void RegionMaker::AwaitIdle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] {
    return std::ranges::all_of(fabrics_, [](const auto& each) { return each.second.left == 0; });
  });
}

void RegionMaker::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "weft-regions");
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const ctl::Declaration region = std::move(queue_.extract(queue_.begin()).mapped());
    lock.unlock();
    const absl::Status status =
        target_.Create(region.name, *region.resource, ctl::Effect::kReal).status();
    lock.lock();
    Progress& progress = fabrics_[region.name.ids.front()];
    if (!status.ok()) progress.failure.Update(text::Annotate(region.Context(), status));
    if (--progress.left > 0) continue;
    changed_.notify_all();
    lock.unlock();
    on_done_();
    lock.lock();
  }
}

}  // namespace weft::reconciler
