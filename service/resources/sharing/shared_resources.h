// Everything of which the gateway has a fixed amount, and which fabric holds how much of it. The
// rule that divides each is in dataplane/base/fair_share.h.
//
// May use: dataplane/base, dataplane/formats, service/resources/model, service/text.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "dataplane/base/fair_share.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/refusals.h"

namespace weft {

// Each has a row in the table of shared_resources.cc, and is listed in resources.proto.
enum class Shared : uint8_t {
  kRegionBudget,
  kRegionMemory,
  kRegionDirectory,
  kAttachments,
  kDescriptors,
  kPassingRequests,
  kUnreadPackets,
  kMappings,
  kAddressSpace,
  kGatewayMemory,
  kStoredResources,
  kTransfers,
  kEndpointSeries,
  kDomainSeries,
  kWatches,
  kCalls,
};
inline constexpr size_t kSharedCount = static_cast<size_t>(Shared::kCalls) + 1;

// An amount of each shared resource.
class Amounts {
 public:
  Amounts() = default;
  Amounts(std::initializer_list<std::pair<Shared, uint64_t>> amounts) {
    for (const auto& [resource, amount] : amounts) (*this)[resource] += amount;
  }

  uint64_t& operator[](Shared resource) { return amounts_[static_cast<size_t>(resource)]; }
  uint64_t operator[](Shared resource) const { return amounts_[static_cast<size_t>(resource)]; }

 private:
  std::array<uint64_t, kSharedCount> amounts_{};
};

// What a fabric has taken for one purpose. It is given back when the last copy of this goes.
class Holding {
 private:
  friend class SharedResources;
  struct Taken;
  std::shared_ptr<Taken> taken_;
};

struct SharedUsage {
  struct OfFabric {
    uint64_t used = 0;
    uint64_t limit = 0;  // What it could hold, if it took all that it may now.
  };

  const char* name = "";
  uint64_t capacity = 0;
  uint64_t used = 0;
  std::map<std::string, OfFabric> fabrics;  // By "F".
};

// Thread-safe, and calls nothing while it holds its lock. Make it with std::make_shared.
// Fabric 0 stands for no fabric, and has no reserve.
class SharedResources : public std::enable_shared_from_this<SharedResources> {
 public:
  // Finds a capacity that can change while the gateway runs, given how much is in use.
  using Measure = std::function<uint64_t(uint64_t used)>;

  SharedResources();

  void SetCapacity(Shared resource, uint64_t capacity);
  void MeasureCapacity(Shared resource, Measure measure);

  void SetFabric(FabricId fabric, const std::string& name, const QuotaUsage& limits);
  void RemoveFabric(FabricId fabric);

  // All or nothing. A refusal is RESOURCE_EXHAUSTED and names the resource, the share and the fix.
  // It has been logged and counted.
  absl::StatusOr<Holding> Take(FabricId fabric, const Amounts& amounts);
  absl::StatusOr<Holding> Take(FabricId fabric, Shared resource, uint64_t amount = 1);
  // Takes one if there is room. Its caller waits otherwise, so no refusal is logged or counted.
  std::optional<Holding> TryTake(FabricId fabric, Shared resource);
  // Makes `holding`, which may be empty, stand for `amounts`. Only an increase can be refused.
  absl::Status Change(Holding& holding, FabricId fabric, const Amounts& amounts);
  // Changes it whether or not there is room, as for what an earlier process had given out.
  void Force(Holding& holding, FabricId fabric, const Amounts& amounts);

  // Shares of `capacity` among today's fabrics, with nothing taken.
  FairShare Divide(uint64_t capacity) const;
  // Divides a resource that is given out anew each time, and never through a Holding. Tells for
  // each claim whether it gets one.
  std::vector<bool> Allot(Shared resource, const std::vector<FabricId>& claims);

  SharedUsage Describe(Shared resource);
  std::vector<SharedUsage> DescribeAll();

  Refusals& refusals() { return refusals_; }

 private:
  friend struct Holding::Taken;
  struct Fabric {
    std::string name;
    uint32_t weight = 0;
  };

  void Remeasure(Shared resource);
  // These require mutex_.
  FairShare& share(Shared resource) { return shares_[static_cast<size_t>(resource)]; }
  FairShare EmptyShares(uint64_t capacity) const;
  void Set(Holding& holding, FabricId fabric, const Amounts& amounts);
  absl::Status Refusal(FabricId fabric, Shared resource, uint64_t amount);

  Refusals refusals_;
  mutable std::mutex mutex_;
  std::map<FabricId, Fabric> fabrics_;
  std::array<FairShare, kSharedCount> shares_;
  std::array<Measure, kSharedCount> measures_;
};

}  // namespace weft
