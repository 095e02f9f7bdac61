// All endpoints of this gateway. Only the hot ones cost anything in a pass.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/relay/uplink.h"

namespace weft::gateway {

class UplinkTable {
 public:
  // `epoll` comes to watch the doorbells.
  UplinkTable(UniqueFd epoll, ShareTable& shares) : epoll_(std::move(epoll)), shares_(shares) {}

  std::unique_ptr<Uplink> Prepare(EndpointConfig config) {
    const SharePtr& share = shares_.OfDomain(config.fabric, config.domain);
    return std::make_unique<Uplink>(std::move(config), share, hot_);
  }
  // Leaves `uplink` with the caller if it fails.
  Status Add(std::unique_ptr<Uplink>& uplink);
  std::unique_ptr<Uplink> Remove(Uplink& uplink);

  void Reserve(FabricId fabric, EndpointId id);
  // The fabric that it was reserved in, or 0.
  FabricId EndReservation(EndpointId id);
  bool IsReserved(FabricId fabric, EndpointId id) const;

  // The endpoint, if it is being served in that fabric.
  Uplink* Find(FabricId fabric, EndpointId id) {
    if (last_found_ == nullptr || last_found_->id() != id) [[unlikely]] {
      if (last_found_ = FindAny(id); last_found_ == nullptr) return nullptr;
    }
    return last_found_->fabric() == fabric && !last_found_->broken() ? last_found_ : nullptr;
  }
  Uplink* FindAny(EndpointId id) const;
  const std::map<EndpointId, std::unique_ptr<Uplink>>& all() const { return uplinks_; }

  // It may grow while one of them is handled.
  const std::vector<Uplink*>& hot() const { return hot_; }
  // Readable when a doorbell has rung.
  int wait_descriptor() const { return epoll_.get(); }
  // Heats those whose doorbell has rung.
  void AnswerDoorbells();
  // Parks those without news since the last call.
  void ParkQuiet();
  // False if one of them turned out to have work.
  bool ParkAll();

 private:
  void ParkFrom(std::vector<Uplink*>::iterator first);
  void IgnoreDoorbell(const Uplink& uplink);

  UniqueFd epoll_;
  ShareTable& shares_;
  std::map<EndpointId, std::unique_ptr<Uplink>> uplinks_;
  absl::flat_hash_map<EndpointId, Uplink*> index_;
  absl::flat_hash_map<EndpointId, FabricId> reserved_;
  std::vector<Uplink*> hot_;
  Uplink* last_found_ = nullptr;
};

}  // namespace weft::gateway
