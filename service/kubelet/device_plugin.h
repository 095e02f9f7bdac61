// The kubelet device plugin, which gives each pod an attach socket of its own. pod_directory.h says
// how it works with the gateway.
//
// May use: api/include, dataplane/base, service/text.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "service/kubelet/allocations.h"
#include "service/kubelet/kubelet_api.h"

namespace weft::kubelet {

struct DevicePluginOptions {
  std::filesystem::path plugin_socket() const { return kubelet_dir / "device-plugins/weft.sock"; }
  std::filesystem::path kubelet_socket() const {
    return kubelet_dir / "device-plugins/kubelet.sock";
  }
  std::filesystem::path pod_resources_socket() const {
    return kubelet_dir / "pod-resources/kubelet.sock";
  }

  std::filesystem::path kubelet_dir;
  std::filesystem::path pod_dir;  // This path is absolute, and the same as on the host.
  std::string resource_name;
  uint32_t slots = 0;
  // This is told whether pods can be admitted, whenever that changes.
  std::function<void(bool)> on_registered;
};

struct DevicePluginStats {
  bool registered = false;
  bool lookup_failing = false;
  size_t unnamed = 0;
  uint64_t allocated = 0;
};

class DevicePlugin {
 public:
  // Needs neither the kubelet nor the gateway to be running.
  static absl::StatusOr<std::unique_ptr<DevicePlugin>> Start(DevicePluginOptions options);

  DevicePluginStats stats() const;

 private:
  DevicePlugin(DevicePluginOptions options, std::unique_ptr<Allocations> allocations)
      : options_(std::move(options)), allocations_(std::move(allocations)) {}

  absl::Status Listen();
  void StayRegistered(const std::stop_token& stop);
  void SetRegistered(bool registered);
  void KeepNaming(const std::stop_token& stop);
  absl::Status NamePods(const std::stop_token& stop);

  const DevicePluginOptions options_;
  const std::unique_ptr<Allocations> allocations_;
  std::atomic<bool> registered_ = false;
  std::atomic<bool> lookup_failing_ = false;

  std::mutex mutex_;
  std::condition_variable_any wake_namer_;
  bool newly_allocated_ = false;

  std::unique_ptr<PluginServer> server_;  // Only the registrar touches this once it runs.
  // There are two threads, so that a lookup that hangs does not keep the plugin from registering.
  std::jthread registrar_;
  std::jthread namer_;
};

}  // namespace weft::kubelet
