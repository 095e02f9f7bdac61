// Where pulls between two shards of this node write. They move by sends, from front to back, so the
// source's shard must refuse one that would overwrite what it has yet to send.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "dataplane/base/overlap.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/gateway_messages.h"

namespace weft::gateway {

// Any thread may call it. A pull is named by the shard number at its destination, and its id there.
class SiblingPulls {
 public:
  using Name = std::pair<ShardNumber, RequestId>;

  void Add(Name pull, ConstBytes destination) {
    const std::lock_guard lock(mutex_);
    destinations_[pull] = destination;
  }
  void Remove(Name pull) {
    const std::lock_guard lock(mutex_);
    destinations_.erase(pull);
  }
  bool WritesOn(Name pull, ConstBytes source) const {
    const std::lock_guard lock(mutex_);
    const auto found = destinations_.find(pull);
    return found != destinations_.end() && Overlap(found->second, source);
  }

 private:
  mutable std::mutex mutex_;
  std::map<Name, ConstBytes> destinations_;
};

}  // namespace weft::gateway
