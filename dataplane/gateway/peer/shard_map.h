// Which shard serves each shard number, and on which devices. The numbers in endpoints' ids never
// change, and any of them has a place in any map, so a restart may change the map.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "dataplane/formats/address.h"
#include "dataplane/gateway/peer/transport_offer.h"
#include "dataplane/link/rdma/rail_address.h"

namespace weft::gateway {

// New endpoints get one of as many numbers as there are shards or devices, whichever is more. Each
// number has one device, and each shard a run of neighbouring numbers.
class ShardMap {
 public:
  explicit ShardMap(size_t shards = 1, size_t devices = 0)
      : shards_(shards), numbers_(std::min(std::max(shards, devices), kShardNumbers)) {}

  size_t shards() const { return shards_; }
  size_t numbers() const { return numbers_; }
  size_t IndexOf(ShardNumber number) const { return number % numbers_ * shards_ / numbers_; }
  // For the index past the last shard, this is numbers().
  ShardNumber FirstOf(size_t index) const { return (index * numbers_ + shards_ - 1) / shards_; }

  // The number's own rail out of `count`, and then another, of the same shard if that has one.
  std::array<size_t, kMaxMessageRails> RailsOf(ShardNumber number, size_t count) const {
    const size_t own = number % numbers_;
    const size_t index = IndexOf(number);
    const size_t next = own + 1 < FirstOf(index + 1) ? own + 1 : FirstOf(index);
    return {own % count, (next % count != own % count ? next : own + 1) % count};
  }
  RailMask RailsOfShard(size_t index, size_t count) const {
    RailMask rails = 0;
    for (ShardNumber number = FirstOf(index); number < FirstOf(index + 1); ++number) {
      for (const size_t rail : RailsOf(number, count)) rails |= BitOf(rail);
    }
    return rails;
  }

 private:
  size_t shards_;
  size_t numbers_;
};

}  // namespace weft::gateway
