// The fabrics' profiles: tells their endpoints whether to count, and adds up what they counted.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/memory.h"
#include "dataplane/formats/address.h"

namespace weft::resources {

struct ProfileReport {
  using Time = std::chrono::system_clock::time_point;

  struct Row {
    std::string_view operation;
    std::string_view counter;
    std::string_view unit;  // The unit of `total`.
    uint64_t calls = 0;
    uint64_t total = 0;
  };

  std::optional<Time> start;  // When it was last turned on, if ever.
  std::optional<Time> end;    // When it was turned off after that.
  std::vector<Row> rows;      // Only rows with calls are listed.

  bool enabled() const { return start && !end; }
};

// Not thread-safe. Programs write their counts as they like, and no total ever falls for that.
class Profiles {
 public:
  Profiles();
  // Logs the profiles that have been on.
  ~Profiles();

  // Adds the fabric, or updates it. Turning its profile on starts from 0.
  void SetFabric(FabricId id, const std::string& name, bool enabled);
  // Logs the fabric's profile, if that has been on. Unknown ids are ignored.
  void RemoveFabric(FabricId id);

  // What the uplink holds already was counted by an earlier gateway process.
  void AddEndpoint(FabricId fabric, EndpointId id, std::shared_ptr<const Mapping> uplink);
  void RemoveEndpoint(FabricId fabric, EndpointId id);

  ProfileReport Report(FabricId fabric);

 private:
  class Fabric;

  std::map<FabricId, std::unique_ptr<Fabric>> fabrics_;
};

}  // namespace weft::resources
