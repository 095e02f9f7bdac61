#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

class AttachmentTable;
class Catalog;
class Editor;
class Lookup;
class Management;
class Openings;
struct Entry;

// Opens, finds and closes the endpoints of attached programs.
class ProgramEndpoints {
 public:
  ProgramEndpoints(Editor& editor, const Catalog& catalog, const AttachmentTable& attachments,
                   Openings& openings, const Management& management, const Lookup& lookup)
      : editor_(editor),
        catalog_(catalog),
        attachments_(attachments),
        openings_(openings),
        management_(management),
        lookup_(lookup) {}

  // An empty `id` lets the gateway choose.
  absl::StatusOr<EndpointInfo> CreateEndpoint(AttachmentId attachment, std::string_view id,
                                              const EndpointLimits& limits, UplinkFiles uplink);
  absl::StatusOr<EndpointInfo> OpenProvisionedEndpoint(AttachmentId attachment, std::string_view id,
                                                       UplinkFiles uplink);
  absl::StatusOr<EndpointInfo> ResumeEndpoint(AttachmentId attachment, EndpointId id,
                                              UplinkFiles uplink);
  absl::Status CloseEndpoint(AttachmentId attachment, EndpointId id);

  // Both find open and reserved endpoints, of one fabric only. `name` is "E" or "F/D/E".
  absl::StatusOr<EndpointInfo> ResolveEndpoint(AttachmentId attachment,
                                               std::string_view name) const;
  absl::StatusOr<EndpointInfo> FindEndpoint(FabricId fabric, EndpointId id) const;

  // Charges `payer` for the memory that it is to share with `other`, until either closes. False if
  // that pair is paid for already, or either has closed.
  absl::StatusOr<bool> ChargePair(EndpointId payer, EndpointId other);
  void RefundPair(EndpointId one, EndpointId other);
  // Makes the charges and refunds so far outlast a restart.
  void SavePairs();

 private:
  absl::StatusOr<std::shared_ptr<Entry>> FindHeldEndpoint(AttachmentId attachment,
                                                          EndpointId id) const;

  Editor& editor_;
  const Catalog& catalog_;
  const AttachmentTable& attachments_;
  Openings& openings_;
  const Management& management_;
  const Lookup& lookup_;
};

}  // namespace weft::resources
