// The words in which the parts of service/resources and their callers speak: names, settings,
// errors, and the plain types below. Nothing in this folder has any state.
//
// May use: api/include, api/proto, dataplane/base, dataplane/formats, dataplane/gateway/node,
// dataplane/link, service/text.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/base/unique_fd.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "service/text/pod_name.h"
#include "weft/types.h"

namespace weft {

struct ResourceOptions {
  std::string state_dir;             // Must exist. Holds resources.db and reservations.db.
  std::string region_dir;            // For retained regions. Made if it is missing.
  uint64_t region_budget_bytes = 0;  // For provisioned regions. 0 means half the usable memory.
  // The most that the memlock limit lets the gateway register with all EFA devices that read.
  uint64_t lockable_bytes = UINT64_MAX;
  // Makes default/default if it is missing, gives fabrics with no secret a well-known one, and
  // opens domains with neither a token nor user ids to every program.
  bool dev = false;
};

// The ids in "F/D/E" or "F/D/R".
struct ShortName {
  std::string fabric;
  std::string domain;
  std::string id;

  std::string ToString() const { return fabric + "/" + domain + "/" + id; }
};

struct FabricInfo {
  FabricId id = 0;
  std::string name;    // "F".
  std::string secret;  // A fabric that has none stays on this node, and takes no peers.
  Duration peer_timeout{};
  Duration restart_grace{};
  uint32_t max_unexpected_messages = 0;
  bool direct_local = true;  // False if its transport policy leaves out shm.
  uint32_t inline_threshold = 0;
  uint32_t transports = 0;  // A bit for each that its policy allows and this node has.
};

// One program's stay in a domain, across restarts of the gateway. Random, and never 0.
using AttachmentId = uint64_t;

// What a program shows in order to attach.
struct Applicant {
  uint32_t user_id = 0;  // As the kernel reports it.
  std::string token;     // May be empty.
};

struct AttachmentInfo {
  AttachmentId id = 0;
  std::string domain;  // "D".
  FabricInfo fabric;
};

struct EndpointLimits {
  Capabilities capabilities = Capabilities::kAll;
  uint32_t send_queue_size = 0;
  uint32_t receive_queue_size = 0;
};

// The files that the dataplane needs of an endpoint. The caller has verified them.
struct UplinkFiles {
  // Local peers get the endpoint's doorbell, wake hints and bounce buffer.
  static constexpr size_t kMostForPeers = 3;

  std::shared_ptr<const Mapping> memory;  // It has UplinkLayout::kMappedBytes.
  UniqueFd doorbell;
  UniqueFd file;                           // What `memory` maps the start of.
  size_t files_for_peers = kMostForPeers;  // How many the gateway keeps besides these.
  std::optional<unsigned> numa_node;       // The one that its program is confined to, if any.
};

// An endpoint that a program has open.
struct EndpointInfo {
  ShortName name;
  FabricId fabric = 0;
  EndpointId id = 0;
  AttachmentId attachment = 0;
  EndpointLimits limits;
  uint64_t max_unexpected_bytes = 0;  // The bound that it was given when it opened.
  bool ephemeral = false;
  std::shared_ptr<const Mapping> uplink;  // Holds its counters. Null while it is only reserved.
  PodName pod;
};

struct ClientRegion {
  std::string id;  // Empty lets the gateway choose.
  uint64_t size = 0;
  Access domain_access = Access::kNone;
  Access fabric_access = Access::kNone;
  RegionKey resume_key = 0;  // If set, takes over the reservation with this read-write key.
  UniqueFd memory;           // It is untrusted, and is verified before it is mapped.
};

// A region that a program fills before anybody else sees it.
struct RegionDraft {
  uint64_t number = 0;  // Random, and the same in every call about this draft.
  bool retain = false;
  ClientRegion region;  // A retained draft has no memory until the gateway has given it some.
};

// What a copy takes over from its source.
struct RegionTraits {
  std::optional<Access> domain_access;
  std::optional<Access> fabric_access;
  std::map<std::string, std::string> labels;

  bool operator==(const RegionTraits&) const = default;
};

struct FillRequest {
  uint64_t size = 0;
  uint64_t fill_id = 0;    // Random, and not 0.
  RegionTraits inherited;  // A region that has to be made gets these.
  RegionTraits required;   // These come first. An existing region that lacks them is refused.
};

// A region, as one caller may use it.
struct OpenedRegion {
  ShortName name;
  FabricId fabric = 0;
  RegionKey key = 0;  // The one that `access` earns.
  uint64_t size = 0;
  Access access = Access::kNone;
  UniqueFd memory;  // Only for a program of its own domain that may write it.
  uint64_t generation = 0;
  RegionTraits traits;
  bool was_incomplete = false;  // Only BeginFill sets it: an earlier fill stopped part way.
};

// Who asks on behalf of a transfer. A peer is bound by fabric_access; the operator is not.
enum class Requester : uint8_t { kOperator, kPeer };

enum class FillOutcome : uint8_t {
  kWhole,      // The region is ready.
  kPartial,    // It is incomplete.
  kUntouched,  // It is as it was, or gone if BeginFill made it.
};

// A region's bytes, kept mapped for as long as this is held.
struct RegionView {
  std::shared_ptr<const Mapping> mapping;
  uint64_t size = 0;
  bool guarded = false;  // Touch it only under GuardAgainstSigbus.
  bool on_disk = false;
  // This rises whenever anything but the current fill may write the bytes. It is missing while a
  // program maps them, and so can write unseen.
  std::optional<uint64_t> changes;
};

// An operator deleted something that a program was using, and the gateway has let go of it.
struct Revocation {
  AttachmentId attachment = 0;
  EndpointId endpoint = 0;  // 0 is the attachment itself, which comes after its endpoints.
  std::string reason;
};

// What counts against quotas.
struct Usage {
  uint64_t endpoints = 0;
  uint64_t regions = 0;
  uint64_t registered_bytes = 0;
  uint64_t channel_bytes = 0;
  uint64_t unexpected_bytes = 0;  // The endpoints' bounds count, and not what they hold.
  uint64_t transfers = 0;         // Only those that are running count.
};

struct QuotaUsage {
  Usage used;
  Usage quota;  // Here and in the rate, 0 means none.
  uint64_t max_bytes_per_second = 0;
  uint32_t weight = 0;
};

struct FabricUsage {
  std::string fabric;
  FabricId id = 0;
  QuotaUsage usage;
};

struct DomainUsage {
  std::string fabric;
  std::string domain;
  QuotaUsage usage;
  uint64_t failed_transfers = 0;  // The count starts with this process.
};

}  // namespace weft
