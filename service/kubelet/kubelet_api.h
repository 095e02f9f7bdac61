// All of the gRPC between the device plugin and the kubelet, which runs over Unix sockets.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "service/kubelet/allocations.h"

namespace weft::kubelet {

// Serves the DevicePlugin service.
class PluginServer {
 public:
  // Replaces a socket that is in the way. `on_allocated` runs on gRPC's threads.
  static absl::StatusOr<std::unique_ptr<PluginServer>> Start(const std::filesystem::path& socket,
                                                             Allocations& allocations,
                                                             std::function<void()> on_allocated);
  // Ends the calls and removes the socket.
  ~PluginServer();

  // Whether a kubelet has the list of devices, and waits for changes to it.
  bool watched() const;

 private:
  class Impl;
  explicit PluginServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// These calls to the kubelet give up after some seconds, or when told to stop.

absl::Status Register(const std::filesystem::path& kubelet_socket,
                      const std::filesystem::path& plugin_socket, const std::string& resource_name,
                      const std::stop_token& stop);

absl::StatusOr<Holders> ListHolders(const std::filesystem::path& pod_resources_socket,
                                    const std::string& resource_name, const std::stop_token& stop);

}  // namespace weft::kubelet
