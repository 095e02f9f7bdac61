// One suite for every way that bytes can travel, through the public API and real gateways.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/conformance/test_gateway.h"
#include "weft/weft.h"

namespace weft::testing {

enum class Path {
  kSameDomain,
  kOtherDomain,
  kThroughGateway,  // One domain, in a fabric whose policy leaves out shm.
  kOtherNode,       // Over udp, or the transport that $WEFT_TEST_TRANSPORT names.
  kEfaModel,
  kEfaModelWithoutRead,
};
void PrintTo(Path path, std::ostream* out);

using Bytes = std::vector<std::byte>;

// Bytes that differ with the seed and do not repeat along the buffer.
void Fill(std::span<std::byte> bytes, uint64_t seed);
Bytes Pattern(size_t size, uint64_t seed);
bool HasPattern(std::span<const std::byte> bytes, uint64_t seed);

#define EXPECT_OK(status) EXPECT_EQ((status).ToString(), "ok")
#define ASSERT_OK(status) ASSERT_EQ((status).ToString(), "ok")

// Passes if the status has this code, and a message that includes `words`.
::testing::AssertionResult Fails(const Status& status, ErrorCode code, std::string_view words = "");

// An endpoint, and the completions that it has given and the test has not taken.
struct Party {
  Endpoint endpoint;
  std::deque<Completion> done;
  bool polling = true;

  Endpoint* operator->() { return &endpoint; }
};

// Endpoint `a` is in default/default on the near gateway. The parameter says where `b` is.
class Conformance : public ::testing::TestWithParam<Path> {
 protected:
  void SetUp() override;
  void TearDown() override;

  bool remote() const { return GetParam() >= Path::kOtherNode; }
  // Whether the gateway steps aside.
  bool direct() const { return GetParam() <= Path::kOtherDomain; }
  std::string transport() const;
  TestGateway& near() { return gateways_.front(); }
  TestGateway& far() { return gateways_.back(); }
  // Sets options of the fabric on all gateways, and makes `a` and `b` afresh.
  void Reconfigure(const std::vector<std::string>& fabric_flags);
  // The name by which `a` finds something of b's domain.
  std::string Far(const std::string& name);
  Party& Join(Domain& domain, const EndpointOptions& options = {});
  Peer Resolve(Party& from, Party& to);

  // Polls all parties until `condition` holds. Throws if it never does.
  void PollUntil(const std::function<bool()>& condition);
  Completion Next(Party& party);
  // Sends one small message and sees it arrive, which shows that all sent before it has too.
  void Exchange(Party& from, Party& to);

  ScratchDirectory model_directory_;
  std::list<TestGateway> gateways_;
  Domain near_domain_;
  Domain far_domain_;
  std::list<Party> parties_;
  Party* a_ = nullptr;
  Party* b_ = nullptr;
  Peer to_b_;

  Party& a() { return *a_; }
  Party& b() { return *b_; }

 private:
  void Attach();
};

}  // namespace weft::testing
