// The messages that wait for room on a connection, or for the loopback's next turn. Each endpoint
// has a bound of its own, so that one which floods a peer shuts no other out.
#pragma once

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/bytes.h"
#include "dataplane/base/record_queue.h"
#include "dataplane/formats/address.h"

namespace weft::gateway {

class Backlog {
 public:
  // The owner of messages that no local endpoint sent.
  static constexpr EndpointId kGateway = 0;
  // This comes on top of the connection's own queue, which all endpoints share.
  static constexpr size_t kMaxBytesOfEndpoint = 2 * kMiB;

  explicit Backlog(size_t max_bytes_of_gateway) : max_bytes_of_gateway_(max_bytes_of_gateway) {}

  bool empty() const { return messages_.empty(); }
  size_t size_bytes() const { return messages_.size_bytes(); }
  ConstBytes front() const { return messages_.Front().bytes; }
  // Whether PushSurely has had to drop a message, after which the connection must end.
  bool overflowed() const { return overflowed_; }

  // False if `owner` has reached its bound.
  bool Push(EndpointId owner, ConstBytes head, ByteParts body) {
    return PushWithin(kMaxBytesOfEndpoint, owner, head, body);
  }
  // For the rest of what Push has let begin, which the caller bounds.
  void PushRest(EndpointId owner, ConstBytes head, ConstBytes body) {
    PushWithin(SIZE_MAX, owner, head, {&body, 1});
  }
  void PushSurely(ConstBytes head, ConstBytes body) {
    if (!PushWithin(max_bytes_of_gateway_, kGateway, head, {&body, 1})) overflowed_ = true;
  }
  void Pop();
  // Exchanges all messages for the room of `empty`, and so lets every owner start afresh.
  void MoveAllTo(RecordQueue& empty);

 private:
  bool PushWithin(size_t bound, EndpointId owner, ConstBytes head, ByteParts body);

  RecordQueue messages_;
  bool overflowed_ = false;
  const size_t max_bytes_of_gateway_;
  absl::flat_hash_map<EndpointId, size_t> bytes_by_owner_;
};

}  // namespace weft::gateway
