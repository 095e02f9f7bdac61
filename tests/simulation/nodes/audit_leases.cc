#include "dataplane/gateway/shard/shard.h"
#include "dataplane/library/endpoint/endpoint_core.h"
#include "tests/simulation/nodes/audit.h"
#include "tests/simulation/nodes/ledger.h"

namespace weft::simulation {

void AuditTouchOfStaging(EndpointCore& endpoint, ConstBytes bytes) {
  constexpr uint64_t kUnitsOfChunk = 64;
  constexpr uint64_t kUnitBytes = UplinkLayout::kStagingChunkBytes / kUnitsOfChunk;
  const ConstBytes area = endpoint.parts_.layout.staging();
  if (!Overlap(area, bytes)) return;
  const std::vector<uint64_t>& chunks = endpoint.parts_.copies.staging().chunks_;
  const uint64_t offset = bytes.data() - area.data();
  for (uint64_t unit = offset / kUnitBytes; unit * kUnitBytes < offset + bytes.size(); ++unit) {
    const size_t chunk = unit / kUnitsOfChunk;
    Require(chunk < chunks.size() && (chunks[chunk] >> unit % kUnitsOfChunk & 1) != 0,
            "a device touched free staging of ", endpoint.settings().name);
  }
}

void AuditLoans(EndpointCore& endpoint, gateway::Shard& shard) {
  const EndpointParts& parts = endpoint.parts_;
  // A fence keeps the memory of a withdrawn loan.
  bool fences = false;
  parts.copies.commands_.ForEach([&](const auto& command) { fences |= command.copy == nullptr; });
  if (fences) return;
  for (const auto& [name, lease] : shard.bulk().leases.leases_) {
    const auto [owner, key, number] = name;
    if (owner != parts.settings.address.endpoint || IsGrantKey(key)) continue;
    Require(parts.layout.loan(key).key.load() == key, parts.settings.name,
            " has let go of a loan that is still leased");
  }
}

}  // namespace weft::simulation
