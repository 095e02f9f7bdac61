// `weftd device-plugin`. docs/reference/weftd.md describes its flags.
#pragma once

#include <prometheus/collectable.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"
#include "service/kubelet/device_plugin.h"
#include "service/metrics/http_server.h"

namespace weft::weftd {

inline constexpr char kPluginCommand[] = "device-plugin";

struct PluginSettings {
  std::optional<std::string> help;  // If this is set, print it and do nothing else.
  kubelet::DevicePluginOptions plugin;
  IpPort metrics_listen;
  std::string log_level;
};

// `argv` begins with kPluginCommand.
absl::StatusOr<PluginSettings> ParsePluginCommandLine(int argc, const char* const* argv);

// The device plugin, with its probes and metrics.
class PluginMode : private prometheus::Collectable {
 public:
  static absl::StatusOr<std::unique_ptr<PluginMode>> Start(const PluginSettings& settings);
  ~PluginMode() override;

 private:
  PluginMode() = default;

  std::vector<prometheus::MetricFamily> Collect() const override;

  std::atomic<bool> registered_ = false;
  metrics::Pages pages_{[] { return ""; },
                        [this] { return registered_ ? "" : "not registered with the kubelet\n"; }};
  std::unique_ptr<metrics::HttpServer> http_;
  std::unique_ptr<kubelet::DevicePlugin> plugin_;
};

}  // namespace weft::weftd
