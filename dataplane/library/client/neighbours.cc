#include "dataplane/library/client/neighbours.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/ring/wake_hints.h"

namespace weft::internal {
namespace {

using Descriptors = attach::Introduction::Descriptors;

struct WatchedNeighbour : Neighbour {
  explicit WatchedNeighbour(std::shared_ptr<const PrivateFd> set) : epoll(std::move(set)) {}
  WatchedNeighbour(const WatchedNeighbour&) = delete;
  WatchedNeighbour& operator=(const WatchedNeighbour&) = delete;
  // Closing would not be enough, since other programs hold the same file.
  ~WatchedNeighbour() {
    if (doorbell.valid()) epoll_ctl(epoll->get(), EPOLL_CTL_DEL, doorbell.get(), nullptr);
  }

  const std::shared_ptr<const PrivateFd> epoll;
};

Status NoRoomForDescriptors() { return SystemError("receiving a channel", EMFILE); }

}  // namespace

Status Neighbours::Open() {
  const auto make_set = [] { return epoll_create1(EPOLL_CLOEXEC); };
  WEFT_ASSIGN_OR_RETURN(PrivateFd set, PrivateFd::Open("creating an epoll set", make_set));
  epoll_ = std::make_shared<PrivateFd>(std::move(set));
  return {};
}

Result<Pairing> Neighbours::Pair(const attach::Introduction& introduction,
                                 std::span<PrivateFd> fds) {
  const size_t side = introduction.side != 0 ? 1 : 0;
  Pairing pairing{.peer = introduction.peer,
                  .peer_name = introduction.peer_name,
                  .side = side,
                  .peers_side = 1 - side,
                  .same_domain = introduction.same_domain != 0};
  if (fds.size() <= (pairing.same_domain ? Descriptors::kPair : Descriptors::kSocket)) {
    return NoRoomForDescriptors();
  }
  WEFT_ASSIGN_OR_RETURN(pairing.neighbour, FindOrAdd(introduction, fds));
  WEFT_ASSIGN_OR_RETURN(pairing.memory,
                        Mapping::MapSparse(fds[Descriptors::kPair].get(), PairLayout::kFileBytes));
  if (!pairing.same_domain) {
    pairing.socket = std::move(fds[Descriptors::kSocket]);
  } else if (auto& paired = entries_[pairing.peer].paired;
             std::ranges::find(paired, introduction.endpoint) == paired.end()) {
    paired.push_back(introduction.endpoint);
  }
  return pairing;
}

Result<std::shared_ptr<Neighbour>> Neighbours::FindOrAdd(const attach::Introduction& introduction,
                                                         std::span<PrivateFd> fds) {
  if (const auto known = entries_.find(introduction.peer); known != entries_.end()) {
    if (std::shared_ptr<Neighbour> neighbour = known->second.neighbour.lock()) return neighbour;
  }
  if (fds.size() < introduction.descriptors) return NoRoomForDescriptors();
  std::shared_ptr<Neighbour> neighbour = std::make_shared<WatchedNeighbour>(epoll_);
  if (fds.size() > Descriptors::kWakeHints) {
    WEFT_ASSIGN_OR_RETURN(
        neighbour->wake_hints,
        Mapping::MapSparse(fds[Descriptors::kWakeHints].get(), WakeHints::kFileBytes));
  }
  if (fds.size() > Descriptors::kBounceBuffer) {
    WEFT_ASSIGN_OR_RETURN(
        neighbour->bounce_buffer,
        Mapping::MapSparse(fds[Descriptors::kBounceBuffer].get(), SharedBounceLayout::kFileBytes));
  }
  if (introduction.same_domain != 0 && fds.size() > Descriptors::kSocket) {
    epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.u64 = introduction.peer}};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, fds[Descriptors::kSocket].get(), &event) != 0) {
      return SystemError("watching its doorbell");
    }
    neighbour->doorbell = std::move(fds[Descriptors::kSocket]);
  }
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.neighbour.expired(); });
    sweep_at_ = 2 * entries_.size() + 1;
  }
  entries_[introduction.peer] = {neighbour, {}};
  return neighbour;
}

void Neighbours::ForEachEnded(const std::function<void(EndpointId, EndpointId)>& tell) {
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(fd(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    const EndpointId id = event.data.u64;
    const auto entry = entries_.find(id);
    const auto neighbour = entry != entries_.end() ? entry->second.neighbour.lock() : nullptr;
    if (neighbour == nullptr) continue;
    neighbour->ended.store(true);
    for (const EndpointId ours : entry->second.paired) tell(ours, id);
  }
}

}  // namespace weft::internal
