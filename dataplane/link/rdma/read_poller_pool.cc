#include "dataplane/link/rdma/read_poller_pool.h"

#include <algorithm>

#include "dataplane/base/check.h"

namespace weft {

Status ReadPollerPool::Start(RdmaDevices devices, const RdmaReaderOptions& options) {
  WEFT_ASSIGN_OR_RETURN(home_.wake, WakeSet::Create());
  std::erase_if(devices, [](const auto& device) { return !device->info().can_read(); });
  const size_t threads = std::min<size_t>(options.pollers - 1, devices.size());
  if (threads == 0) {
    own_ = pollers_.emplace_back(std::make_unique<ReadPoller>(home_)).get();
    return {};
  }
  // Each thread takes a run of neighbours, and stays on their NUMA node if they share one.
  std::ranges::stable_sort(devices, {},
                           [](const auto& device) { return device->info().numa_node; });
  for (size_t i = 0; i < threads; ++i) {
    const size_t begin = i * devices.size() / threads;
    const size_t end = (i + 1) * devices.size() / threads;
    ReadPoller& poller = *pollers_.emplace_back(std::make_unique<ReadPoller>(home_));
    for (size_t device = begin; device < end; ++device) poller_of_[devices[device].get()] = &poller;
    const int node = devices[begin]->info().numa_node;
    const bool shared = node == devices[end - 1]->info().numa_node;
    WEFT_RETURN_IF_ERROR(poller.StartThread(i + 1, shared ? node : -1, options.spin));
  }
  return {};
}

ReadPoller& ReadPollerPool::PollerOf(const RdmaDevice& device) const {
  const auto found = poller_of_.find(&device);
  return found != poller_of_.end() ? *found->second : *pollers_.front();
}

std::vector<ReadPollerLoad> ReadPollerPool::loads() const {
  std::vector<ReadPollerLoad> loads;
  for (const auto& poller : pollers_) {
    if (poller->has_thread()) loads.push_back(poller->load());
  }
  return loads;
}

void ReadPollerPool::Publish() {
  for (const auto& poller : pollers_) poller->Publish();
  if (own_ != nullptr) own_->Poll();
}

bool ReadPollerPool::PrepareToSleep(Instant deadline) {
  if (own_ != nullptr) {
    deadline = std::min(deadline, own_->Arm(*home_.wake));
    if (own_->Poll() != 0) return false;
  }
  home_.wake->SetTimer(deadline);
  home_.Announce();
  return std::ranges::none_of(pollers_, &ReadPoller::has_finished);
}

}  // namespace weft
