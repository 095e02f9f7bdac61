// One suite for every way that bytes can travel, through the public API and real gateways.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <thread>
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
inline constexpr Path kPaths[] = {Path::kSameDomain,     Path::kOtherDomain,
                                  Path::kThroughGateway, Path::kOtherNode,
                                  Path::kEfaModel,       Path::kEfaModelWithoutRead};
void PrintTo(Path path, std::ostream* out);

using Bytes = std::vector<std::byte>;
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
// For waits that must end sooner.
inline constexpr std::chrono::seconds kPatience(120);

// 0, and one either side of where an operation outgrows a cache line, a gateway's inline write, an
// inline access, a record, a bounce slot, a staging slot, the bounce buffer and one command.
std::vector<size_t> EdgeSizes();

// Bytes that differ with the seed and do not repeat along the buffer.
void Fill(std::span<std::byte> bytes, uint64_t seed);
Bytes Pattern(size_t size, uint64_t seed);
bool HasPattern(std::span<const std::byte> bytes, uint64_t seed);
bool IsZero(std::span<const std::byte> bytes);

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

// Polls a party on a thread of its own, for tests that block in a wait.
class Background {
 public:
  explicit Background(Party& party);

 private:
  std::jthread thread_;
};

// The ways in which memory is opened to a peer.
enum class Exposure {
  kRegion,  // Mapped by the initiator on Path::kSameDomain, and on no other.
  kGrant,
  kVirtualAddresses,  // A registration with a key of Weft's.
  kOffsets,           // A registration with a key of the caller's.
};
inline constexpr Exposure kExposures[] = {Exposure::kRegion, Exposure::kGrant,
                                          Exposure::kVirtualAddresses, Exposure::kOffsets};
inline constexpr std::span kKeyedExposures = std::span(kExposures).subspan<1>();
inline constexpr std::span kRegistrations = std::span(kExposures).subspan<2>();
std::ostream& operator<<(std::ostream& out, Exposure exposure);

// Zeroed memory of one party, as another reaches it.
struct Window {
  Target At(uint64_t offset) const;
  RemoteRange Range(uint64_t offset, uint64_t size) const { return {base + offset, size, key}; }
  Target Over(std::span<const RemoteRange> ranges) const;
  // Adds what it takes for the owner to count the operation and get its data.
  RmaOptions Noticed(RmaOptions options = {}) const;
  uint64_t& word(size_t index) const { return reinterpret_cast<uint64_t*>(bytes.data())[index]; }
  // Whether the memory on both sides of a grant or a registration is untouched.
  bool MarginsAreIntact() const;

  Exposure exposure = Exposure::kRegion;
  std::span<std::byte> bytes;
  Peer owner;
  uint64_t key = 0;
  uint64_t base = 0;
  Bytes heap;
  Region region;
  Region opened;
  Registration registration;
};

// The gateways of one path.
struct Cluster {
  ScratchDirectory model_directory;
  std::list<TestGateway> gateways;
};

// Endpoint `a` is in default/default on the near gateway. The parameter says where `b` is.
// A test hands its gateways on to the next, unless it fails or asks for the means to change them.
class Conformance : public ::testing::TestWithParam<Path> {
 protected:
  void SetUp() override;
  void TearDown() override;

  bool remote() const { return GetParam() >= Path::kOtherNode; }
  // Whether the gateway steps aside.
  bool direct() const { return GetParam() <= Path::kOtherDomain; }
  std::string transport() const;
  // The kind of instance that the model is asked to be, if any, and the variable that tells it.
  static std::string EfaInstance();
  static std::string EfaProfile(bool reads);
  std::list<TestGateway>& gateways();
  TestGateway& near() { return gateways().front(); }
  TestGateway& far() { return gateways().back(); }
  // Replaces the gateways by ones with these NAME=value settings, and makes `a` and `b` afresh.
  void Rebuild(const std::vector<std::string>& environment);
  // Sets options of the fabric on all gateways, and makes `a` and `b` afresh.
  void Reconfigure(const std::vector<std::string>& fabric_flags);

  // Another attachment to the domain of `a`, or of `b`.
  Result<Domain> AttachNear(AttachOptions options = {}) const;
  Result<Domain> AttachFar(AttachOptions options = {}) const;
  // The name by which `a` finds something of b's domain.
  std::string Far(const std::string& name) const;
  Party& Join(Domain& domain, const EndpointOptions& options = {});
  void Leave(Party& party);
  Peer Resolve(Party& from, Party& to);
  // Memory of `b` for `a`, or of another party of the far domain for one of the near domain.
  Window Expose(Exposure exposure, size_t size, Access access = Access::kReadWrite);
  Window Expose(Party& owner, Party& initiator, Exposure exposure, size_t size,
                Access access = Access::kReadWrite);

  // Polls all parties until `condition` holds. Throws if it never does.
  void PollUntil(const std::function<bool()>& condition);
  Completion Next(Party& party);
  Completion Next(CompletionQueue& queue);
  Event Next(EventQueue& events);
  // The refusal of a call of `a`, or else how the operation ended.
  Status Outcome(const Status& call) { return call.ok() ? Next(a()).status : call; }
  // Sends one small message and sees it arrive, which shows that all sent before it has too.
  // Its tag has the bit kExchangeBit.
  void Exchange(Party& from, Party& to);
  static constexpr uint64_t kExchangeBit = uint64_t{1} << 31;
  // Makes round trips between two other endpoints, in which what could happen by now does.
  void Settle();

  // A weft_endpoint_ series of a party that is called "a" or "b".
  double Metric(Party& party, const std::string& name, std::vector<std::string> labels = {}) const;
  double Errors(Party& party, ErrorCode cause) const;

 private:
  // Declared first, so that the gateways outlast their clients.
  std::unique_ptr<Cluster> cluster_;

 protected:
  Domain near_domain_;
  Domain far_domain_;
  std::list<Party> parties_;
  Party* a_ = nullptr;
  Party* b_ = nullptr;
  Peer to_b_;

  Party& a() { return *a_; }
  Party& b() { return *b_; }

 private:
  void StartGateways(const std::vector<std::string>& settings);
  void Attach();
  void Detach();
  std::string FarNode() const;

  bool changed_gateways_ = false;
  uint64_t next_key_ = 1000;
};

// For what does not depend on the path.
class OnOneNode : public Conformance {};
class BetweenNodes : public Conformance {};

}  // namespace weft::testing
