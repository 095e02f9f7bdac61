#include "service/resources/regions/region_timer.h"

#include <chrono>
#include <utility>

#include "dataplane/base/thread.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/regions/regions.h"

namespace weft::resources {
namespace {

constexpr std::chrono::milliseconds kInterval(250);

}  // namespace

absl::StatusOr<std::unique_ptr<RegionTimer>> RegionTimer::Start(Catalog& catalog) {
  std::unique_ptr<RegionTimer> timer(new RegionTimer);
  Result<std::thread> thread = StartQuietThread("weft-regions", [self = timer.get(), &catalog] {
    while (self->Sleep()) {
      EndSilentFills(catalog, Now());
      StopAwaitingMemory(catalog, 0);
    }
  });
  if (!thread.ok()) return ToCanonical(thread.status());
  timer->thread_ = *std::move(thread);
  return timer;
}

RegionTimer::~RegionTimer() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_all();
  thread_.join();
}

bool RegionTimer::Sleep() {
  std::unique_lock lock(mutex_);
  return !stop_requested_.wait_for(lock, kInterval, [this] { return stopping_; });
}

}  // namespace weft::resources
