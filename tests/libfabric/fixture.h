// Tests of the provider, written from libfabric's manual pages, on real gateways.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <list>
#include <string>

#include "tests/conformance/test_gateway.h"
#include "tests/libfabric/party.h"

namespace weft::testing {

inline constexpr int kPatienceMs = 20'000;  // Only reached when something is broken.
inline constexpr uint64_t kTag = 0xfedc'ba98'7654'3210;
inline constexpr uint64_t kData = 0x8123'4567'89ab'cdef;

// Bytes that differ with the seed.
Bytes Pattern(size_t size, uint32_t seed = 1);
// Three pieces of unequal sizes that cover `bytes`.
std::vector<iovec> Pieces(Bytes& bytes);

// A completion, or with `err` set a failure.
struct Entry : fi_cq_err_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  std::string text;  // From fi_cq_strerror.
};

// A connection event, or with `err` set a failure.
struct ConnectionEvent {
  uint32_t kind = 0;
  int err = 0;
  fid* object = nullptr;
  Info info;
  Bytes data;
};

class Provider : public ::testing::Test {
 protected:
  void SetUp() override;

  // All tests share two gateways.
  static TestGateway& Gateway(int index);
  Party& Join(const Options& options = {}, int gateway = 0);
  // Makes `a` and `b`, ready to talk. `bind` runs on each just before it is enabled.
  void Pair(const Options& options = {}, const std::function<void(Party&)>& bind = {});
  // Makes two parties with connectionless endpoints each other's `peer`.
  static void Introduce(Party& left, Party& right);

  // Advances all parties until `condition` holds. Throws if it never does.
  void Until(const std::function<bool()>& condition);
  // The next entry of a queue in the tagged format.
  Entry Next(fid_cq* queue);
  // The same, which must be a success with this context and exactly these flags.
  Entry Expect(fid_cq* queue, void* context, uint64_t flags);
  Entry ExpectFailure(fid_cq* queue, void* context, int error);
  static bool Empty(fid_cq* queue);
  // Reading an event queue is what advances connections, so `other`'s is read too, and must stay
  // empty.
  ConnectionEvent NextEvent(Party& party, Party* other = nullptr);
  // Sees a message from `a` arrive at `b`, and so all that `a` sent before it.
  void Flush();
  // A context that no other operation has.
  void* Context() { return &contexts_.emplace_back(); }

  Party& a() { return *a_; }
  Party& b() { return *b_; }

  fi_ep_type type_ = FI_EP_RDM;
  int gateway_of_b_ = 0;

 private:
  void Connect(const std::function<void(Party&)>& enable);

  std::deque<fi_context2> contexts_;
  std::list<Party> parties_;
  Party* a_ = nullptr;
  Party* b_ = nullptr;
};

struct Route {
  fi_ep_type type;
  int gateways;
};
void PrintTo(const Route& route, std::ostream* out);

inline constexpr Route kRdmRoutes[] = {{FI_EP_RDM, 1}, {FI_EP_RDM, 2}};
inline constexpr Route kMsgRoutes[] = {{FI_EP_MSG, 1}, {FI_EP_MSG, 2}};
inline constexpr Route kReliableRoutes[] = {kRdmRoutes[0], kRdmRoutes[1], kMsgRoutes[0],
                                            kMsgRoutes[1]};
inline constexpr Route kAllRoutes[] = {kRdmRoutes[0], kRdmRoutes[1],    kMsgRoutes[0],
                                       kMsgRoutes[1], {FI_EP_DGRAM, 1}, {FI_EP_DGRAM, 2}};

// The parameter decides the type of Pair's endpoints, and whether they share a gateway.
class Routed : public Provider, public ::testing::WithParamInterface<Route> {
 protected:
  Routed() {
    type_ = GetParam().type;
    gateway_of_b_ = GetParam().gateways - 1;
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a class.
#define WEFT_ROUTED_SUITE(Suite, routes)                         \
  class Suite : public Routed {};                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(routes), \
                           ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace weft::testing
