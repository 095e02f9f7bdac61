// The one authority on what a gateway holds. It keeps the store and the poller in step with itself.
// This header serves the attach service, peering and the metrics; provisioner.h serves gRPC.
//
// Any thread may call any method. A call that fails changes nothing. Besides the obvious codes:
//   ABORTED              reserved for a program that has yet to re-attach, or in flux: ask again
//   FAILED_PRECONDITION  in use
//   DATA_LOSS            the region is being filled, was left incomplete, or lost its memory
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft {

class Node;
class SharedResources;

namespace resources {
class Catalog;
class Dataplane;
class RegionTimer;
}  // namespace resources

class ResourceManager {
 public:
  // Restores the stored resources and the reservations, and tells the poller of them: call
  // Node::Serve afterwards. Takes the poller's OnRegionFaulted. The poller must outlive this.
  static absl::StatusOr<std::unique_ptr<ResourceManager>> Open(const ResourceOptions& options,
                                                               Node& poller);
  static absl::StatusOr<std::unique_ptr<ResourceManager>> Open(
      const ResourceOptions& options, std::unique_ptr<resources::Dataplane> dataplane);
  // What is still attached stays reserved for the next process, so do not Detach when stopping.
  // Hands the regions over too, so stop the poller first.
  ~ResourceManager();

  const std::string& gateway_id() const;
  const IpPort& advertised_address() const;
  // What fabrics share, for those that hand out some of it.
  SharedResources& shared() const;

  // Each replaces the earlier handler, and returns once that is no longer running.
  // This one runs on the deleting thread, with none of the manager's locks held.
  void OnRevoked(std::function<void(const Revocation&)> handler);
  // This one runs under the manager's lock, in the step that takes an endpoint out of
  // ListOpenEndpoints. It must be quick, and must not call the manager or wait for a caller of it.
  void OnEndpointClosed(std::function<void(const EndpointInfo&)> handler);

  // For the attach service. Only those on drafts wait for the disk.

  // `domain` is "F/D". PERMISSION_DENIED unless it admits the applicant. With no applicant, the
  // caller vouches for the program.
  absl::StatusOr<AttachmentInfo> Attach(std::string_view domain,
                                        const std::optional<Applicant>& applicant = std::nullopt);
  // Those that an earlier process left and nobody has resumed. Detach each whose lock is free.
  std::vector<AttachmentId> ListReservedAttachments() const;
  // NOT_FOUND if it is gone, ABORTED if it is live. The caller has checked the ticket.
  absl::StatusOr<AttachmentInfo> Resume(AttachmentId attachment);
  // Its endpoints carry `pod` from now on. Unknown ids are ignored.
  void SetPod(AttachmentId attachment, const PodName& pod);
  // Frees what is still only reserved for it.
  void FinishResuming(AttachmentId attachment);
  // Frees all that it holds or has reserved. Unknown ids are ignored.
  void Detach(AttachmentId attachment);

  // An empty `id` lets the gateway choose.
  absl::StatusOr<EndpointInfo> CreateEndpoint(AttachmentId attachment, std::string_view id,
                                              const EndpointLimits& limits, UplinkFiles uplink);
  absl::StatusOr<EndpointInfo> OpenProvisionedEndpoint(AttachmentId attachment, std::string_view id,
                                                       UplinkFiles uplink);
  absl::StatusOr<EndpointInfo> ResumeEndpoint(AttachmentId attachment, EndpointId id,
                                              UplinkFiles uplink);
  absl::Status CloseEndpoint(AttachmentId attachment, EndpointId id);
  // `name` is "E" or "F/D/E". Finds open and reserved endpoints, in the attachment's fabric only.
  absl::StatusOr<EndpointInfo> ResolveEndpoint(AttachmentId attachment,
                                               std::string_view name) const;
  // For introductions. NOT_FOUND unless it is open or reserved in that fabric.
  absl::StatusOr<EndpointInfo> FindEndpoint(FabricId fabric, EndpointId id) const;
  // Charges `payer` for the memory that it is to share with `other`, until either closes. False if
  // that pair is paid for already, or either has closed.
  absl::StatusOr<bool> ChargePair(EndpointId payer, EndpointId other);
  void RefundPair(EndpointId one, EndpointId other);

  // The grant has the read-write key and no descriptor.
  absl::StatusOr<OpenedRegion> CreateRegion(AttachmentId attachment, ClientRegion region);
  absl::Status CloseRegion(AttachmentId attachment, RegionKey write_key);
  // `name` is "R" or "F/D/R", in the attachment's fabric.
  absl::StatusOr<OpenedRegion> OpenRegion(AttachmentId attachment, std::string_view name);
  // Tells a new process of a region that the program has mapped, as `memory`. NOT_FOUND if that is
  // not the region's memory and key any more.
  absl::Status ResumeMapping(AttachmentId attachment, std::string_view name, RegionKey key,
                             int memory);

  // Each is safe to repeat, and the first two may wait for the disk. A draft that this process does
  // not know is taken in anew. Holding gives a retained draft without memory its descriptor.
  absl::StatusOr<OpenedRegion> HoldDraft(AttachmentId attachment, RegionDraft draft);
  absl::StatusOr<OpenedRegion> CommitDraft(AttachmentId attachment, RegionDraft draft);
  absl::Status DiscardDraft(AttachmentId attachment, const RegionDraft& draft);

  // For peering and transfers. The caller has checked that a peer belongs to the name's fabric.

  absl::StatusOr<FabricInfo> FindFabric(std::string_view name) const;  // "F".
  absl::StatusOr<FabricInfo> FindFabric(FabricId id) const;
  // PERMISSION_DENIED if it has left the manifests. Ids that are empty make `name` that of a
  // domain or a fabric, and otherwise it is a region's.
  absl::Status CheckOpenToPeers(const ShortName& name) const;
  // Finds open and reserved endpoints.
  absl::StatusOr<EndpointInfo> ResolveEndpoint(const ShortName& name) const;
  // For a peer's program, or as a transfer's source. The grant has no descriptor.
  absl::StatusOr<OpenedRegion> OpenRegion(const ShortName& name, Requester requester);

  // Makes a retained region if there is none, which may take long, and marks it as filling. Safe to
  // repeat with one `fill_id`. Another id takes the region over, since the earlier transfer's
  // gateway may have died. Writes must name the grant's generation.
  absl::StatusOr<OpenedRegion> BeginFill(const ShortName& name, const FillRequest& request,
                                         Requester requester);
  // Safe to repeat. ABORTED if another fill took over.
  absl::Status EndFill(const ShortName& name, uint64_t fill_id, FillOutcome outcome);
  // For transfers, whole or not. NOT_FOUND unless `key` is the region's; DATA_LOSS if it is lost.
  absl::StatusOr<RegionView> ViewRegion(const ShortName& name, RegionKey key) const;
  // Touching the region with this key (either) raised SIGBUS: it comes back empty, with new keys.
  void ReportRegionFaulted(RegionKey key);

  // For the metrics.

  // In order of name, without those that are only reserved.
  std::vector<EndpointInfo> ListOpenEndpoints() const;
  // Open or not.
  std::vector<ShortName> ListProvisionedEndpoints() const;
  std::vector<FabricUsage> ListFabricUsage() const;
  std::vector<DomainUsage> ListDomainUsage() const;
  BudgetUsage region_budget() const;

 private:
  friend class Provisioner;
  explicit ResourceManager(std::unique_ptr<resources::Catalog> catalog);

  std::unique_ptr<resources::Catalog> catalog_;
  std::unique_ptr<resources::RegionTimer> timer_;
};

}  // namespace weft
