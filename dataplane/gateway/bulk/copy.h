// The record of one copy, and the table of those that are under way.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/bulk/copy_lists.h"
#include "dataplane/gateway/fairness/share.h"

namespace weft::gateway {

class PeerGateway;
class PullMethod;
class Uplink;

struct Copy {
  enum class Kind : uint8_t {
    kPull,   // This gateway moves the bytes from `remote` to the local range.
    kPush,   // The peer has been asked to pull the local range into `remote`.
    kWrite,  // The bytes have gone to the peer inside a message.
  };
  // Who asked for the copy, and hears how it ends. A peer's push is a pull here.
  enum class Origin : uint8_t { kEndpoint, kService, kPeer };

  RequestId id() const { return remote.name[2]; }
  uint64_t length() const { return remote.length; }
  bool reads_grant() const {
    return kind == Kind::kPull && remote.name[0] != kRegionSource &&
           remote.name[0] != kPushSource && IsGrantKey(remote.name[1]);
  }
  // How many bytes from `local_offset` on the local key must open.
  uint64_t local_bytes() const {
    const RangeList* list = kind == Kind::kPull ? destination_list() : source_list();
    return std::max(local_extent, list != nullptr ? list->end() : length());
  }
  // These two are null for a side that is one range.
  const RangeList* source_list() const {
    return lists != nullptr && lists->source.size() != 0 ? &lists->source : nullptr;
  }
  const RangeList* destination_list() const {
    return lists != nullptr && lists->destination.size() != 0 ? &lists->destination : nullptr;
  }
  // These two walk a side from `position` on, and give offsets into its CheckedRange.
  RangeList::Cursor SourceCursor(uint64_t position) const { return Walk(source_list(), position); }
  RangeList::Cursor DestinationCursor(uint64_t position) const {
    return Walk(destination_list(), position);
  }
  RangeList::Cursor Walk(const RangeList* list, uint64_t position) const {
    return list != nullptr ? list->At(position) : RangeList::Cursor(position, length() - position);
  }
  // One range that holds all of a pull's source, gaps included. Its gateway needs no list for it.
  PullSource RemoteHull() const;
  // Whether RDMA reads move it more cheaply than sends. Both of its gateways judge that alike.
  bool IsWorthReading() const;

  Kind kind = Kind::kPull;
  Origin origin = Origin::kEndpoint;
  bool is_transfer = false;
  bool started = false;    // Only the service's copies wait for a route before they start.
  bool cancelled = false;  // The peer has been asked to stop a push or a write.
  PeerGateway* peer = nullptr;
  Uplink* uplink = nullptr;  // Null unless the origin is an endpoint.
  uint64_t request = 0;      // The number by which an endpoint or a peer knows the copy.
  EndpointId grantor = 0;    // Not 0 if a peer pushes into a grant: `local_key` is that endpoint's.
  uint64_t local_key = 0;
  uint64_t local_offset = 0;
  uint64_t local_extent = 0;  // How far a peer's write reaches, if this is only a part of it.
  PullSource remote;
  std::optional<EarlyNotice> notice;  // Only a push can have one, at both of its gateways.
  CopyListsPtr lists;                 // Null if both sides are one range.
  SharePtr share;                     // The domain that a started pull or push counts against.
  PullMethod* method = nullptr;       // Set for as long as that method is at work on a pull.
};

// Copies move in memory whenever one is added, so a reference to one lasts only until then.
class CopyTable {
 public:
  // Gives the copy its id, which is never 0.
  Copy& Add(Copy copy);
  Copy Remove(RequestId id);

  bool empty() const { return copies_.empty() && by_request_.empty(); }
  Copy& At(RequestId id) { return copies_.at(id); }
  Copy* Find(RequestId id) {
    const auto found = copies_.find(id);
    return found == copies_.end() ? nullptr : &found->second;
  }
  // `requester` is the Uplink or the PeerGateway that chose the number. 0 if there is no such copy.
  RequestId FindRequest(const void* requester, uint64_t request) const;
  // The ids come in the order in which the copies were added.
  std::vector<RequestId> Where(const std::function<bool(const Copy&)>& matches) const;

 private:
  using RequestKey = std::pair<const void*, uint64_t>;
  static RequestKey KeyOf(const Copy& copy);

  RequestId last_id_ = 0;
  absl::flat_hash_map<RequestId, Copy> copies_;
  absl::flat_hash_map<RequestKey, RequestId> by_request_;
};

// The error, if it is one with which a peer may end a copy, or else kProtocolError.
ErrorCode VettedResult(ErrorCode error);
// Puts the result of a copy into words, for the service.
Status DescribeResult(const IpPort& peer, ErrorCode error);

}  // namespace weft::gateway
