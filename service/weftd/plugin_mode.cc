#include "service/weftd/plugin_mode.h"

#include <spdlog/spdlog.h>
#include <sys/un.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/metrics/exposition.h"
#include "service/text/quote.h"
#include "service/weftd/host.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMaxSlots = 4096;
constexpr size_t kResourceNameBytesMax = 63;

// Reference: The device plugin. It serves these on a port of its own.
constexpr metrics::Metric kRegistered = {"weft_device_plugin_registered",
                                         "1 while the kubelet can give the resource to pods."};
constexpr metrics::Metric kLookupFailing = {"weft_device_plugin_lookup_failing",
                                            "1 while new pods cannot be looked up or recorded."};
constexpr metrics::Metric kUnnamed = {"weft_device_plugin_unnamed_allocations",
                                      "Allocated devices whose pod is not known."};
constexpr metrics::Metric kAllocations = {"weft_device_plugin_allocations_total",
                                          "Containers that were given a socket directory."};

struct Flags {
  std::string pod_dir = "/var/lib/weft-pods";
  std::string kubelet_dir = "/var/lib/kubelet";
  std::string resource_name = "weft.dev/socket";
  std::string slots = "256";
  std::string metrics_listen = "127.0.0.1:9472";
  std::string log_level = "info";
};

absl::Status RefuseFlag(const char* flag, const std::string& value, const std::string& why) {
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", text::Quote(value), " ", why));
}

absl::StatusOr<fs::path> ParseDirectory(const char* flag, const std::string& value) {
  if (!value.starts_with('/') || text::Printable(value) != value) {
    return RefuseFlag(flag, value, "is not an absolute path of printable characters");
  }
  return fs::path(value);
}

bool IsExtendedResourceName(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  const auto is_word = [](const std::string& part) {
    return !part.empty() && absl::ascii_isalnum(part.front()) && absl::ascii_isalnum(part.back()) &&
           std::ranges::all_of(part, [](char c) {
             return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
           });
  };
  return parts.size() == 2 && std::ranges::all_of(parts, is_word) &&
         parts[0] == absl::AsciiStrToLower(parts[0]) && !parts[0].ends_with("kubernetes.io") &&
         parts[1].size() <= kResourceNameBytesMax;
}

absl::StatusOr<PluginSettings> Resolve(const Flags& flags) {
  PluginSettings settings{.log_level = flags.log_level};
  kubelet::DevicePluginOptions& plugin = settings.plugin;
  WEFT_ASSIGN_OR_RETURN(plugin.pod_dir, ParseDirectory("--pod-dir", flags.pod_dir));
  WEFT_ASSIGN_OR_RETURN(plugin.kubelet_dir, ParseDirectory("--kubelet-dir", flags.kubelet_dir));
  // gRPC reads a socket's path as a URI.
  if (plugin.kubelet_socket().native().size() >= sizeof(sockaddr_un::sun_path) ||
      flags.kubelet_dir.starts_with("//") ||
      flags.kubelet_dir.find_first_of("%?#") != std::string::npos) {
    return RefuseFlag(
        "--kubelet-dir", flags.kubelet_dir,
        "cannot hold gRPC's sockets, whose paths have at most 107 bytes and no %, ? or "
        "#: mount it elsewhere");
  }
  plugin.resource_name = flags.resource_name;
  if (!IsExtendedResourceName(flags.resource_name)) {
    return RefuseFlag("--resource-name", flags.resource_name,
                      "is not an extended resource: give DOMAIN/NAME, outside kubernetes.io");
  }
  if (!absl::SimpleAtoi(flags.slots, &plugin.slots) || plugin.slots < 1 ||
      plugin.slots > kMaxSlots) {
    return RefuseFlag("--slots", flags.slots,
                      absl::StrCat("is not a number of slots: give 1 to ", kMaxSlots));
  }
  const absl::StatusOr<IpPort> address = LookUpAddress(flags.metrics_listen);
  if (!address.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--metrics-listen: ", address.status().message()));
  }
  settings.metrics_listen = *address;
  return settings;
}

}  // namespace

absl::StatusOr<PluginSettings> ParsePluginCommandLine(int argc, const char* const* argv) {
  CLI::App app("The kubelet device plugin that gives each pod an attach socket of its own.",
               absl::StrCat("weftd ", kPluginCommand));
  app.option_defaults()->always_capture_default()->multi_option_policy(
      CLI::MultiOptionPolicy::TakeLast);
  Flags flags;
  app.add_option("--pod-dir", flags.pod_dir, "The pods' directories, at the host's own path")
      ->type_name("DIR");
  app.add_option("--kubelet-dir", flags.kubelet_dir, "Holds device-plugins and pod-resources")
      ->type_name("DIR");
  app.add_option("--resource-name", flags.resource_name, "What containers request")
      ->type_name("NAME");
  app.add_option("--slots", flags.slots, "How many the node offers, up to 4096")
      ->type_name("COUNT");
  app.add_option("--metrics-listen", flags.metrics_listen,
                 "The address of /metrics, /healthz and /readyz")
      ->type_name("HOST:PORT");
  app.add_option("--log-level", flags.log_level, "The least that is logged")
      ->type_name("LEVEL")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return PluginSettings{.help = app.help()};
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(
        absl::StrCat(text::Printable(error.what()), ". See ", app.get_name(), " --help"));
  }
  return Resolve(flags);
}

absl::StatusOr<std::unique_ptr<PluginMode>> PluginMode::Start(const PluginSettings& settings) {
  std::unique_ptr<PluginMode> mode(new PluginMode);
  WEFT_ASSIGN_OR_RETURN(mode->http_,
                        metrics::HttpServer::Start(settings.metrics_listen, mode->pages_));
  kubelet::DevicePluginOptions options = settings.plugin;
  options.on_registered = [&registered = mode->registered_](bool now) { registered = now; };
  WEFT_ASSIGN_OR_RETURN(mode->plugin_, kubelet::DevicePlugin::Start(std::move(options)));
  mode->pages_.SetSource(mode.get());
  spdlog::info("weftd {} as a device plugin: {} of {}, in {}, for a gateway in group {}",
               WEFT_VERSION, settings.plugin.slots, settings.plugin.resource_name,
               settings.plugin.pod_dir.string(), getegid());
  spdlog::info("metrics on http://{}/metrics", mode->http_->address().ToString());
  return mode;
}

PluginMode::~PluginMode() { pages_.SetSource(nullptr); }

std::vector<prometheus::MetricFamily> PluginMode::Collect() const {
  const kubelet::DevicePluginStats stats = plugin_->stats();
  metrics::Exposition out;
  out.Add(kRegistered, stats.registered ? 1 : 0);
  out.Add(kLookupFailing, stats.lookup_failing ? 1 : 0);
  out.Add(kUnnamed, stats.unnamed);
  out.Add(kAllocations, stats.allocated);
  return std::move(out).Finish();
}

}  // namespace weft::weftd
