// One program's connection to this gateway process, and one request on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "dataplane/base/waiting.h"
#include "dataplane/formats/attach_protocol.h"
#include "service/attach/client_socket.h"
#include "service/attach/pod_origin.h"
#include "service/attach/recent_introductions.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/shared_resources.h"
#include "weft/status.h"

namespace weft::attach {

struct Client {
  Client(UniqueFd accepted, int epoll, uint64_t token, std::shared_ptr<const PodOrigin> from)
      : socket(std::move(accepted), epoll, token), origin(std::move(from)) {}

  ClientSocket socket;
  // This is null unless a pod's socket accepted the client.
  const std::shared_ptr<const PodOrigin> origin;
  std::atomic<bool> admitted = false;

  // This lock is held while the client attaches and while it ends.
  JobMutex lifecycle;
  std::atomic<bool> ended = false;
  // Hello sets these once, before any other request is read.
  AttachmentInfo attachment;
  uint16_t version = 0;

  std::atomic<uint32_t> slow_requests = 0;  // These run beside the request that is being handled.
  std::atomic_flag logged_transport;
  RecentIntroductions introductions;  // Endpoints guards it.
};

struct ClientRequest {
  std::shared_ptr<Client> client;
  Header header;
  std::vector<UniqueFd> fds;
  Holding place;  // Only so many requests may carry descriptors at a time.

  const AttachmentInfo& attachment() const { return client->attachment; }

  template <typename Reply>
  Status Answer(const Reply& reply, std::span<const int> reply_fds = {}) const {
    return client->socket.Send(Encode(header, ReplyStatus{}, reply), reply_fds);
  }
  void Refuse(const Status& status) const;
};

template <typename Event>
std::string EncodeEvent(const Event& event) {
  return Encode(Header{.type = Event::kType}, event);
}

// Translates a failure of a resource or of peering into what the library's users should see.
Status ForClient(const absl::Status& status);

Result<UniqueFd> Duplicate(const UniqueFd& fd);

}  // namespace weft::attach
