// A fabric's or a domain's standing with the poller, and the work that waits for its turn.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "dataplane/base/list.h"
#include "dataplane/gateway/node/node_types.h"

namespace weft::gateway {

class FairQueue;
struct Share;
using SharePtr = std::shared_ptr<Share>;

// Something of one domain that has bytes to move. It leaves its queue when it is destroyed.
class Claim {
 public:
  // Moves up to about `most` bytes, and says how many. The claim has left its queue by then: this
  // may put it back, or destroy it.
  using Serve = std::function<uint64_t(uint64_t most)>;

  explicit Claim(SharePtr domain, Serve on_turn = nullptr)
      : serve(std::move(on_turn)), domain_(std::move(domain)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { Withdraw(); }

  const SharePtr& domain() const { return domain_; }
  bool waiting() const { return queue_ != nullptr; }
  void Withdraw();

  Serve serve;
  ListLinks<Claim> links;

 private:
  friend class FairQueue;

  SharePtr domain_;
  FairQueue* queue_ = nullptr;
};

// A token bucket, kept as the time at which all that was spent will have been earned.
class RateLimit {
 public:
  uint64_t rate() const { return rate_; }  // Bytes a second, or 0 for no limit.
  Instant free_at() const { return free_at_; }

  // Up to `burst` of idle time counts as earned. Spending may run into debt.
  void Spend(Instant now, uint64_t bytes, Duration burst) {
    if (rate_ == 0) return;
    const std::chrono::duration<double> cost(static_cast<double>(bytes) / rate_);
    free_at_ = std::max(free_at_, now - burst) + std::chrono::ceil<Duration>(cost);
  }
  void Reset(uint64_t rate) {
    rate_ = rate;
    free_at_ = {};
  }

 private:
  uint64_t rate_ = 0;
  Instant free_at_;
};

struct Share {
  // What the FairQueue of one direction keeps.
  struct Account {
    RateLimit cap;
    Instant held_until;                 // By its own cap.
    uint64_t lead = 0;                  // Bytes by weight that it is ahead of its siblings.
    std::vector<Share*> waiting;        // A fabric's domains that have claims.
    List<Claim, &Claim::links> claims;  // A domain's.
  };

  // These two are for domains.
  bool capped() const { return (rate | parent->rate) != 0; }
  void Count(Direction direction, uint64_t bytes) {
    traffic[static_cast<size_t>(direction)].bytes += bytes;
    parent->traffic[static_cast<size_t>(direction)].bytes += bytes;
  }

  SharePtr parent;  // A domain's fabric.
  uint32_t weight = ShareConfig::kDefaultWeight;
  uint64_t rate = 0;
  ShareTraffic traffic;
  std::array<Account, kDirections> accounts;
};

}  // namespace weft::gateway
