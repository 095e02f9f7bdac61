#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "dataplane/link/rdma/rdma_fabric.h"

namespace weft::testing {

// A link, and what it has received. A datagram is its number, then that number's low byte repeated.
struct Station {
  SendOutcome Send(const LinkRoute& route, uint32_t number, uint32_t size = 64) const {
    std::vector<std::byte> datagram(size, static_cast<std::byte>(number));
    std::memcpy(datagram.data(), &number, sizeof number);
    OutgoingBurst burst{datagram, size};
    link->Send(route.address(), {&burst, 1});
    return burst.outcome;
  }

  void Poll() {
    for (IncomingBurst burst : link->Receive()) {
      uint32_t number = 0;
      ASSERT_TRUE(Take(burst.bytes, number));
      EXPECT_EQ(std::ranges::count(burst.bytes, static_cast<std::byte>(number)),
                burst.bytes.size());
      EXPECT_TRUE(received.insert(number).second) << number << " came twice";
    }
    for (LinkEvent& event : link->TakeEvents()) events.push_back(std::move(event));
  }

  // Fails the test if nothing wakes it.
  void SleepAndPoll() {
    pollfd wait{.fd = link->wait_descriptor(), .events = POLLIN};
    if (link->PrepareToSleep() && poll(&wait, 1, 30'000) != 1)
      throw std::runtime_error("overslept");
    Poll();
  }

  std::shared_ptr<LinkRoute> RouteTo(const Station& other) const {
    return link->Connect(other.link->local_address().OrThrow()).OrThrow();
  }
  const RailCounters& counters() const { return link->device().counters(); }

  std::shared_ptr<RdmaFabric> fabric;
  std::shared_ptr<RdmaLink> link;
  std::set<uint32_t> received;
  std::vector<LinkEvent> events;
};

}  // namespace weft::testing
