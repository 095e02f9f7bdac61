#include "service/transfers/transfer_end.h"

#include "dataplane/base/check.h"
#include "service/transfers/region_scan.h"

namespace weft::transfers {
namespace {

constexpr Duration kCallTimeout = std::chrono::seconds(5);
constexpr Duration kBriefTimeout = std::chrono::seconds(1);

// Allows for a call that allocates, reads or syncs a whole region, however slow its node.
Duration TimeoutFor(uint64_t size) {
  constexpr uint64_t kLeastBytesPerSecond = 32 * kMiB;
  return 2 * kCallTimeout +
         std::chrono::seconds(std::min(size, kMaxRegionBytes) / kLeastBytesPerSecond);
}

class LocalEnd final : public TransferEnd {
 public:
  LocalEnd(const resources::Lookup& lookup, resources::RegionAccess& access,
           const RemoteName& region)
      : lookup_(lookup), access_(access), name_{region.fabric, region.domain, region.name} {}

  absl::StatusOr<IpPort> Locate() override { return lookup_.advertised_address(); }

  absl::StatusOr<RemoteRegion> Open() override {
    WEFT_ASSIGN_OR_RETURN(const OpenedRegion opened,
                          access_.OpenRegion(name_, Requester::kOperator));
    return RemoteRegion{lookup_.advertised_address(),
                        opened.key,
                        opened.size,
                        opened.access,
                        opened.generation,
                        opened.traits};
  }

  absl::StatusOr<FillPermit> BeginFill(const FillRequest& request) override {
    WEFT_ASSIGN_OR_RETURN(const OpenedRegion opened,
                          access_.BeginFill(name_, request, Requester::kOperator));
    return FillPermit{opened.key, opened.generation, opened.was_incomplete};
  }

  absl::Status EndFill(uint64_t fill_id, FillOutcome outcome) override {
    return access_.EndFill(name_, fill_id, outcome);
  }

  absl::StatusOr<uint64_t> Checksum(const ChecksumRequest& request,
                                    const std::stop_token& cancel) override {
    return scan_.Checksum(access_, name_, request, [&] { return cancel.stop_requested(); });
  }

 private:
  const resources::Lookup& lookup_;
  resources::RegionAccess& access_;
  const ShortName name_;
  RegionScan scan_;
};

class RemoteEnd final : public TransferEnd {
 public:
  RemoteEnd(PeerClient& client, RemoteName region) : client_(client), region_(std::move(region)) {}

  absl::StatusOr<IpPort> Locate() override {
    WEFT_ASSIGN_OR_RETURN(const GatewayIdentity identity,
                          client_.Identify(region_.gateway, region_.fabric, {kCallTimeout}));
    // A host name may lead elsewhere next time, so later calls use the address.
    region_.gateway = identity.address.ToString();
    return identity.address;
  }

  absl::StatusOr<RemoteRegion> Open() override {
    return client_.OpenRegion(region_, {kCallTimeout});
  }

  absl::StatusOr<FillPermit> BeginFill(const FillRequest& request) override {
    size_ = request.size;
    return client_.BeginFill(region_, request, {TimeoutFor(size_)});
  }

  absl::Status EndFill(uint64_t fill_id, FillOutcome outcome) override {
    // A failure is reported without waiting long for a peer that may be its cause.
    const Duration timeout = outcome == FillOutcome::kWhole ? TimeoutFor(size_) : kBriefTimeout;
    return client_.EndFill(region_, fill_id, outcome, {timeout});
  }

  absl::StatusOr<uint64_t> Checksum(const ChecksumRequest& request,
                                    const std::stop_token& cancel) override {
    return client_.Checksum(region_, request, {TimeoutFor(request.length), cancel});
  }

 private:
  PeerClient& client_;
  RemoteName region_;
  uint64_t size_ = 0;  // This is the size that BeginFill was given.
};

}  // namespace

std::unique_ptr<TransferEnd> TransferEnd::Local(const resources::Lookup& lookup,
                                                resources::RegionAccess& access,
                                                const RemoteName& region) {
  return std::make_unique<LocalEnd>(lookup, access, region);
}

std::unique_ptr<TransferEnd> TransferEnd::Remote(PeerClient& client, const RemoteName& region) {
  return std::make_unique<RemoteEnd>(client, region);
}

}  // namespace weft::transfers
