// The endpoints that a shard serves. Only those whose uplinks are hot cost anything in a pass.
#pragma once

#include <poll.h>

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/relay/uplink.h"

namespace weft::gateway {

class UplinkTable {
 public:
  // `epoll` comes to watch the doorbells.
  UplinkTable(UniqueFd epoll, ShareTable& shares) : epoll_(std::move(epoll)), shares_(shares) {}

  // Making an uplink is apart from adding it, so that the caller can choose the thread on which one
  // that is refused is unmapped.
  std::unique_ptr<Uplink> Prepare(EndpointConfig config) {
    const SharePtr& share = shares_.OfDomain(config.fabric, config.domain);
    return std::make_unique<Uplink>(std::move(config), share, hot_);
  }
  // Leaves `uplink` with the caller if it fails.
  Status Add(std::unique_ptr<Uplink>& uplink);
  std::unique_ptr<Uplink> Remove(Uplink& uplink);

  // A reservation keeps the place of an endpoint that has yet to re-attach after a restart.
  void Reserve(FabricId fabric, EndpointId id);
  // Returns the fabric that it was reserved in, or 0.
  FabricId EndReservation(EndpointId id);
  bool IsReserved(FabricId fabric, EndpointId id) const;

  // Returns null unless the endpoint is being served in that fabric. FindAny finds broken ones too.
  Uplink* Find(FabricId fabric, EndpointId id) {
    if (last_found_ == nullptr || last_found_->id() != id) [[unlikely]] {
      if (last_found_ = FindAny(id); last_found_ == nullptr) return nullptr;
    }
    return last_found_->fabric() == fabric && !last_found_->broken() ? last_found_ : nullptr;
  }
  Uplink* FindAny(EndpointId id) const;
  const std::map<EndpointId, std::unique_ptr<Uplink>>& all() const { return uplinks_; }

  // Tells all libraries, and those to come, that their staging may be registered with a device.
  void ExpectPins();

  // The list may grow while one of them is handled.
  const std::vector<Uplink*>& hot() const { return hot_; }
  // Heats the uplinks whose doorbells have rung.
  void AnswerDoorbellsIfDue(Instant now) {
    if (now >= next_doorbell_check_) AnswerDoorbells(now);
  }
  // Parks the uplinks that have had no news for a while.
  void ParkQuietIfDue(Instant now) {
    if (now >= next_parking_) ParkQuiet(now);
  }
  // This comes last in a pass, so that a library is woken once for all that the pass gave it.
  void RingLibraries() {
    for (Uplink* uplink : hot_) uplink->activity().RingLibraryIfNews();
  }

  // Parks all uplinks, and adds the descriptor that their doorbells make readable. Returns false if
  // one of them turned out to have work.
  bool PrepareToSleep(std::vector<pollfd>& sources);
  void OnWoken(Instant now, std::span<const pollfd> sources);

 private:
  void AnswerDoorbells(Instant now);
  void IgnoreDoorbell(const Uplink& uplink);
  void ParkQuiet(Instant now);
  void ParkFrom(std::vector<Uplink*>::iterator first);

  UniqueFd epoll_;
  ShareTable& shares_;
  std::map<EndpointId, std::unique_ptr<Uplink>> uplinks_;
  absl::flat_hash_map<EndpointId, Uplink*> index_;
  absl::flat_hash_map<EndpointId, FabricId> reserved_;
  std::vector<Uplink*> hot_;
  Uplink* last_found_ = nullptr;
  bool expects_pins_ = false;
  Instant next_doorbell_check_;
  Instant next_parking_;
};

}  // namespace weft::gateway
