// Serves the Unix sockets on which programs attach: the gateway's side of
// dataplane/formats/attach_protocol.h.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/gateway, service/kubelet,
// service/peering, service/resources, service/resources/catalog, service/resources/model,
// service/resources/programs, service/resources/sharing, service/text.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {
class ResourceManager;
}  // namespace weft::resources

namespace weft {

class Peering;
class Node;

struct AttachServerOptions {
  std::filesystem::path key_file;  // This file signs the tickets. It is made if it is missing.
  std::filesystem::path lock_dir;  // This directory is made if it is missing.
  std::vector<std::filesystem::path> sockets;  // Their directories must exist.
  std::filesystem::path pod_dir;               // This is the device plugin's directory, or empty.
  size_t max_attachments = 0;
  // Called just before an endpoint that was open under an earlier gateway process opens again.
  std::function<void(const EndpointInfo&)> on_resuming;
};

struct AttachmentCounts {
  size_t attached = 0;
  size_t reserved = 0;  // These programs have yet to reconnect after a restart.
};

class AttachServer {
 public:
  // Serves at once. Takes the manager's OnRevoked and the node's OnEndpointBroken. All three must
  // outlive the server.
  static absl::StatusOr<std::unique_ptr<AttachServer>> Start(AttachServerOptions options,
                                                             resources::ResourceManager& resources,
                                                             Node& node, Peering& peering);
  // Closes the clients' sockets. Call Peering::Stop first, or it waits for calls to peers.
  ~AttachServer();

  // Takes no more requests, and tells the clients that the gateway is restarting. All that they
  // hold stays reserved for the next process. Safe to repeat.
  void Stop();

  AttachmentCounts counts() const;

 private:
  class Impl;
  explicit AttachServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
