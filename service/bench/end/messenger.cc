#include "service/bench/end/messenger.h"

#include <algorithm>
#include <memory>

namespace weft::bench {
namespace {

constexpr size_t kAlignment = 4 * kKiB;

}  // namespace

Messenger::Messenger(Domain& domain, const std::string& name, size_t buffer_bytes,
                     bool use_regions) {
  const size_t stride = (buffer_bytes + kAlignment - 1) / kAlignment * kAlignment;
  MutableBytes both;
  if (use_regions) {
    // Sending from a region, or receiving into it, needs no access for anybody else.
    const RegionOptions options{.name = name, .fabric_access = Access::kNone};
    region_ = domain.CreateRegion(2 * stride, options).OrThrow();
    both = region_.bytes();
  } else {
    memory_.resize(2 * stride + kAlignment);
    void* start = memory_.data();
    size_t room = memory_.size();
    both = {static_cast<std::byte*>(std::align(kAlignment, 2 * stride, start, room)), 2 * stride};
  }
  // Pages that were never written would all be the kernel's one page of zeros.
  std::ranges::fill(both, std::byte{1});
  outgoing_ = both.first(buffer_bytes);
  incoming_ = both.subspan(stride, buffer_bytes);
  endpoint_ =
      domain.CreateEndpoint({.name = name, .capabilities = Capabilities::kTagged}).OrThrow();
}

void Messenger::Greet(const Address& peer, uint64_t tag) {
  peer_ = endpoint_.Resolve(peer).OrThrow();
  Send({}, tag);
  AwaitSends();
}

void Messenger::AwaitGreeting(uint64_t tag) {
  endpoint_.Receive({}, {.tag = tag}).OrThrow();
  const Completion greeting = endpoint_.Wait();
  greeting.status.OrThrow();
  peer_ = greeting.peer;
}

}  // namespace weft::bench
