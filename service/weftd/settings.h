// weftd's settings. Each is a flag and a key of the config file, under one name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/gateway/node/node_types.h"
#include "service/security/allow_list.h"
#include "service/security/credentials.h"

namespace weft::weftd {

enum class SealMode : uint8_t { kAuto, kOn, kOff };

struct Settings {
  bool tls() const { return !tls_cert.empty(); }
  security::CredentialOptions credential_options() const {
    return {{tls_cert, tls_key, tls_ca}, tls_peer_name, access_file};
  }

  bool dev = false;
  bool insecure = false;
  bool insecure_metrics = false;
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  std::filesystem::path tls_ca;
  std::string tls_peer_name;
  std::filesystem::path access_file;
  std::filesystem::path audit_log;
  std::filesystem::path manifest_dir;  // If this is empty, there is no desired state.
  security::AllowList allowed_peers;
  uint32_t max_connections = 0;
  uint32_t max_attachments = 0;
  std::filesystem::path state_dir;  // All paths here are absolute.
  std::filesystem::path region_dir;
  std::vector<std::filesystem::path> sockets;
  std::filesystem::path pod_dir;
  IpPort listen;
  IpPort metrics_listen;
  std::optional<IpPort> advertise;  // Port 0 stands for that of `listen`.
  uint64_t region_budget = 0;       // 0 stands for half of the gateway's memory limit.
  uint32_t mtu = 0;
  SealMode seal = SealMode::kAuto;
  Duration undeclared_grace{};
  Duration spin{};
  uint32_t pollers = 0;  // 0 leaves the number to the node.
  uint64_t link_rate = 0;
  DeviceFilter devices;
  std::string log_level;
};

// What a user wrote for a setting, and where.
struct Given {
  std::string text;
  std::string origin;  // "--mtu" or "FILE:LINE: mtu".
  // A relative path starts from here, or from the working directory if this is empty.
  std::filesystem::path directory;
};
using GivenSettings = std::map<std::string, std::vector<Given>>;

struct SettingSpec {
  enum class Kind : uint8_t { kSwitch, kValue, kList };

  const char* name;
  Kind kind;
  const char* placeholder;
  const char* default_text;  // Null if there is none, or it depends on other settings.
  const char* help;
  absl::Status (*apply)(const Given& given, Settings& settings);
};

std::span<const SettingSpec> SettingSpecs();

absl::StatusOr<GivenSettings> ReadConfigFile(const std::string& path);

// Checks every value, even one that a flag overrides, and fills in the defaults.
absl::StatusOr<Settings> ResolveSettings(const GivenSettings& file, const GivenSettings& flags);

// Writes the settings as a config file that gives the same ones.
std::string FormatSettings(const Settings& settings);

}  // namespace weft::weftd
