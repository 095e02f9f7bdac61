#include "service/weftd/settings.h"

#include <yaml-cpp/emitter.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "service/text/host_port.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/text/yaml.h"
#include "service/weftd/host.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;
using Kind = SettingSpec::Kind;

constexpr uint32_t kMinMtu = 1280;
constexpr uint32_t kMaxMtu = 65535;
constexpr Duration kMaxSpin = std::chrono::minutes(1);

template <typename Parsed, typename Field>
absl::Status Store(absl::StatusOr<Parsed> parsed, Field& field) {
  if (!parsed.ok()) return parsed.status();
  field = *std::move(parsed);
  return absl::OkStatus();
}

absl::Status Refuse(const Given& given, const std::string& why) {
  return absl::InvalidArgumentError(absl::StrCat(text::Quote(given.text), " ", why));
}

absl::StatusOr<fs::path> ParsePath(const Given& given) {
  if (given.text.empty() || std::ranges::any_of(given.text, absl::ascii_iscntrl)) {
    return Refuse(given, "is not a path: it is empty or has a control character");
  }
  if (given.text == "~" || given.text.starts_with("~/")) {
    return Refuse(given, "begins with ~, which only a shell expands: write the whole path");
  }
  std::error_code error;
  const fs::path whole = fs::absolute(given.directory / given.text, error);
  if (error) return Refuse(given, "cannot be located: " + error.message());
  // Unlike lexically_normal, this keeps "..", which may follow a symbolic link.
  fs::path path;
  for (const fs::path& part : whole) {
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

absl::Status AddSocket(const Given& given, Settings& settings) {
  WEFT_ASSIGN_OR_RETURN(fs::path path, ParsePath(given));
  if (std::ranges::count(settings.sockets, path) == 0) settings.sockets.push_back(std::move(path));
  return absl::OkStatus();
}

// Many systems map their own name to 127.0.1.1, which would lead every peer back to itself.
absl::StatusOr<IpPort> LookUpOwnAddress(const std::string& host_port) {
  WEFT_ASSIGN_OR_RETURN(const IpPort address, LookUpAddress(host_port));
  const std::string host = host_port.substr(0, host_port.rfind(':'));
  if (!address.is_loopback() || IpPort::Parse(host_port) || absl::StrContains(host, "localhost")) {
    return address;
  }
  const std::string ip = address.ToString();
  return absl::InvalidArgumentError(absl::StrCat(
      text::Quote(host), " maps to ", ip.substr(0, ip.rfind(':')),
      ", a loopback address that no other node can reach: give the IP address that you mean"));
}

absl::Status SetAdvertise(const Given& given, Settings& settings) {
  std::string address = given.text;
  if (IpPort::Parse("[" + address + "]:0")) address = "[" + address + "]";
  if (address.ends_with(']') || address.find(':') == std::string::npos) address += ":0";
  WEFT_ASSIGN_OR_RETURN(const IpPort resolved, LookUpOwnAddress(address));
  if (resolved.is_wildcard()) return Refuse(given, "names no node: give an address of this one");
  settings.advertise = resolved;
  return absl::OkStatus();
}

absl::Status SetRegionBudget(const Given& given, Settings& settings) {
  WEFT_RETURN_IF_ERROR(Store(text::ParseSize(given.text), settings.region_budget));
  if (settings.region_budget > 0) return absl::OkStatus();
  return Refuse(given, "leaves room for no region: give a size such as 64GiB");
}

absl::Status SetMtu(const Given& given, Settings& settings) {
  if (absl::SimpleAtoi(given.text, &settings.mtu) &&
      (settings.mtu == 0 || (settings.mtu >= kMinMtu && settings.mtu <= kMaxMtu))) {
    return absl::OkStatus();
  }
  return Refuse(given, absl::StrCat("is not an MTU: give a whole number of bytes from ", kMinMtu,
                                    " to ", kMaxMtu, ", or 0 to follow the path"));
}

absl::Status SetSeal(const Given& given, Settings& settings) {
  settings.seal = SealMode::kAuto;
  if (absl::AsciiStrToLower(given.text) == "auto") return absl::OkStatus();
  const absl::StatusOr<bool> on = text::ParseBool(given.text);
  if (!on.ok()) return Refuse(given, "is not a way to seal: use auto, on or off");
  settings.seal = *on ? SealMode::kOn : SealMode::kOff;
  return absl::OkStatus();
}

const char* FormatSeal(SealMode mode) {
  if (mode == SealMode::kAuto) return "auto";
  return mode == SealMode::kOn ? "'on'" : "'off'";
}

absl::Status SetSpin(const Given& given, Settings& settings) {
  WEFT_RETURN_IF_ERROR(Store(text::ParseDuration(given.text), settings.spin));
  if (settings.spin <= kMaxSpin) return absl::OkStatus();
  return Refuse(given, "is too long: the most is " + text::FormatDuration(kMaxSpin));
}

absl::Status SetPollers(const Given& given, Settings& settings) {
  settings.pollers = 0;
  if (given.text == "auto" || (absl::SimpleAtoi(given.text, &settings.pollers) &&
                               settings.pollers >= 1 && settings.pollers <= kShardNumbers)) {
    return absl::OkStatus();
  }
  return Refuse(given,
                absl::StrCat("is not a number of pollers: give 1 to ", kShardNumbers, ", or auto"));
}

absl::Status SetLinkRate(const Given& given, Settings& settings) {
  WEFT_RETURN_IF_ERROR(Store(text::ParseRate(given.text), settings.link_rate));
  if (settings.link_rate == 0 || settings.link_rate >= ShareConfig::kLeastRate)
    return absl::OkStatus();
  return Refuse(given, "is too low: give a rate such as 1100MB/s or 9Gbit/s, or 0");
}

absl::Status SetDevices(const Given& given, Settings& settings) {
  absl::string_view list = absl::StripAsciiWhitespace(given.text);
  settings.devices = {.excludes = list == "all"};
  if (list == "all" || list == "none") return absl::OkStatus();
  settings.devices.excludes = absl::ConsumePrefix(&list, "^");
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const std::string& name = settings.devices.names.emplace_back(absl::StripAsciiWhitespace(item));
    const auto is_odd = [](char c) { return !absl::ascii_isgraph(c) || c == '^' || c == '/'; };
    if (name.empty() || std::ranges::any_of(name, is_odd)) {
      return Refuse(given, "is not a list of devices: give all, none, NAME,NAME or ^NAME,NAME");
    }
  }
  return absl::OkStatus();
}

std::string FormatDevices(const DeviceFilter& devices) {
  if (devices.names.empty()) return devices.excludes ? "all" : "none";
  return absl::StrCat(devices.excludes ? "^" : "", absl::StrJoin(devices.names, ","));
}

absl::Status SetLogLevel(const Given& given, Settings& settings) {
  settings.log_level = absl::AsciiStrToLower(given.text);
  if (settings.log_level == "warn") settings.log_level = "warning";
  for (const char* level : {"debug", "info", "warning", "error"}) {
    if (settings.log_level == level) return absl::OkStatus();
  }
  return Refuse(given, "is not a log level: use debug, info, warning or error");
}

absl::Status SetPeerName(const Given& given, Settings& settings) {
  settings.tls_peer_name = given.text;
  const std::string address = given.text + ":1";
  if (text::ParseHostPort(address).ok() && !IpPort::Parse(address)) return absl::OkStatus();
  return Refuse(given, "is not a DNS name: give one that every gateway's certificate has");
}

absl::Status AllowPeers(const Given& given, Settings& settings) {
  for (const absl::string_view entry : absl::StrSplit(given.text, ',')) {
    WEFT_RETURN_IF_ERROR(
        settings.allowed_peers.Add(std::string(absl::StripAsciiWhitespace(entry))));
  }
  return absl::OkStatus();
}

absl::Status SetLimit(const Given& given, uint32_t& limit) {
  if (absl::SimpleAtoi(given.text, &limit) && limit > 0) return absl::OkStatus();
  return Refuse(given, "is not a limit: give a whole number above 0");
}

constexpr SettingSpec kSpecs[] = {
    {"dev", Kind::kSwitch, "", nullptr,
     "Run for development: plaintext on loopback, the domain default/default, and the socket and "
     "retained regions in the state directory",
     [](const Given& g, Settings& s) { return Store(text::ParseBool(g.text), s.dev); }},
    {"insecure", Kind::kSwitch, "", nullptr,
     "Serve plaintext gRPC, without authentication, to all who can reach --listen",
     [](const Given& g, Settings& s) { return Store(text::ParseBool(g.text), s.insecure); }},
    {"tls-cert", Kind::kValue, "FILE", nullptr,
     "The gateway's certificate, in PEM. Turns TLS on. It needs --tls-key and --tls-ca, and all "
     "three are reloaded",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.tls_cert); }},
    {"tls-key", Kind::kValue, "FILE", nullptr, "The certificate's private key",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.tls_key); }},
    {"tls-ca", Kind::kValue, "FILE", nullptr, "The authorities that sign gateways and users",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.tls_ca); }},
    {"tls-peer-name", Kind::kValue, "NAME", security::kDefaultPeerName,
     "The DNS name that makes a certificate a gateway's", SetPeerName},
    {"access-file", Kind::kValue, "FILE", nullptr,
     "The users and their roles, in YAML. Needs TLS, and is reloaded",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.access_file); }},
    {"audit-log", Kind::kValue, "FILE", nullptr,
     "Where changes are recorded (default: in the gateway's log)",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.audit_log); }},
    {"manifest-dir", Kind::kValue, "DIR", nullptr,
     "Keep resources as the manifests in this directory declare them",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.manifest_dir); }},
    {"undeclared-grace", Kind::kValue, "DURATION", "72h",
     "How long the retained bytes of a region that has left the manifests are kept",
     [](const Given& g, Settings& s) {
       return Store(text::ParseDuration(g.text), s.undeclared_grace);
     }},
    {"allow-peer", Kind::kList, "NETWORK", nullptr,
     "Where other gateways may be, such as 10.0.0.0/16:7470, *.weft.svc or any; repeat for more "
     "(default: nowhere; with --dev or --insecure, any)",
     AllowPeers},
    {"insecure-metrics", Kind::kSwitch, "", nullptr,
     "Show /metrics to all who can reach --metrics-listen, in plain HTTP, with no credentials",
     [](const Given& g, Settings& s) {
       return Store(text::ParseBool(g.text), s.insecure_metrics);
     }},
    {"max-connections", Kind::kValue, "COUNT", "4096",
     "The most gRPC connections. One host may have a quarter",
     [](const Given& g, Settings& s) { return SetLimit(g, s.max_connections); }},
    {"max-attachments", Kind::kValue, "COUNT", "16384", "The most attachments of programs",
     [](const Given& g, Settings& s) { return SetLimit(g, s.max_attachments); }},
    {"state-dir", Kind::kValue, "DIR", "/var/lib/weft", "Where the gateway keeps its state",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.state_dir); }},
    {"listen", Kind::kValue, "HOST:PORT", "127.0.0.1:7470",
     "The address of gRPC (TCP) and of the link (UDP). [::]:PORT serves IPv4 and IPv6. Port 0 "
     "takes a free one, which the log names",
     [](const Given& g, Settings& s) { return Store(LookUpOwnAddress(g.text), s.listen); }},
    {"metrics-listen", Kind::kValue, "HOST:PORT", "127.0.0.1:9470",
     "The address of /metrics, /healthz and /readyz",
     [](const Given& g, Settings& s) { return Store(LookUpAddress(g.text), s.metrics_listen); }},
    {"advertise", Kind::kValue, "HOST[:PORT]", nullptr,
     "The address at which other gateways reach this one (default: that of --listen, or with a "
     "wildcard, that of the default route)",
     SetAdvertise},
    {"socket", Kind::kList, "PATH", nullptr,
     "An attach socket; repeat for more (default: /run/weft/weft.sock; with --dev there is always "
     "weft.sock in the state directory)",
     AddSocket},
    {"pod-dir", Kind::kValue, "DIR", nullptr,
     "The directory of `weftd device-plugin`: also serve the socket of each pod there",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.pod_dir); }},
    {"region-dir", Kind::kValue, "DIR", nullptr,
     "Where retained regions live, best on tmpfs or hugetlbfs (default: /dev/shm/weft; with --dev, "
     "regions in the state directory)",
     [](const Given& g, Settings& s) { return Store(ParsePath(g), s.region_dir); }},
    {"region-budget", Kind::kValue, "SIZE", nullptr,
     "The most memory that provisioned regions may take (default: half of the gateway's memory "
     "limit)",
     SetRegionBudget},
    {"mtu", Kind::kValue, "BYTES", "0",
     "The largest IP packet that the UDP link sends, 1280 to 65535; 0 follows the path", SetMtu},
    {"seal", Kind::kValue, "MODE", "auto",
     "Whether to encrypt and authenticate UDP datagrams: auto (on with TLS), on or off. A "
     "connection is sealed if either gateway has it on",
     SetSeal},
    {"spin", Kind::kValue, "DURATION", "200us",
     "How long a poller stays awake after its last work, up to 1m. Longer spends CPU to save "
     "wake-ups",
     SetSpin},
    {"pollers", Kind::kValue, "COUNT", "auto",
     "Polling threads, up to 32, which divide the endpoints and the devices. auto takes one for "
     "each RDMA device, up to 8 and half of the usable CPUs, and keeps udp on the first",
     SetPollers},
    {"link-rate", Kind::kValue, "RATE", "0",
     "A cap on what the node sends and pulls, such as 24Gbit/s, or 0. Weights hold without one",
     SetLinkRate},
    {"devices", Kind::kValue, "LIST", "all",
     "The RDMA devices to use: all, none, NAME,NAME, or ^NAME,NAME for all but those. Naming one "
     "that the node lacks is an error",
     SetDevices},
    {"log-level", Kind::kValue, "LEVEL", "info", "debug, info, warning or error", SetLogLevel},
};

absl::Status ReadEntry(const text::YamlNode& entry, const std::string& file, GivenSettings& given) {
  using Type = text::YamlNode::Type;
  const auto* spec = std::ranges::find(kSpecs, entry.key, &SettingSpec::name);
  if (spec == std::end(kSpecs)) {
    std::vector<std::string> known;
    for (const SettingSpec& other : kSpecs) known.emplace_back(other.name);
    return text::ErrorAt(file, entry.line,
                         absl::StrCat("unknown key ", text::Quote(entry.key), ": ",
                                      text::Suggest(entry.key, known)));
  }
  const auto [values, is_new] = given.try_emplace(entry.key);
  if (!is_new) return text::ErrorAt(file, entry.line, entry.key + " is set twice: keep one");

  const bool is_list = spec->kind == Kind::kList && entry.type == Type::kList;
  for (const text::YamlNode& item : is_list ? std::span(entry.children) : std::span(&entry, 1)) {
    if (item.type != Type::kScalar) {
      const char* form = spec->kind == Kind::kSwitch ? "true or false" : spec->placeholder;
      return text::ErrorAt(file, item.line, absl::StrCat(entry.key, " needs one value: ", form));
    }
    values->second.push_back(
        {.text = item.text,
         .origin = absl::StrCat(text::Printable(file), ":", item.line, ": ", entry.key),
         .directory = fs::path(file).parent_path()});
  }
  return absl::OkStatus();
}

absl::Status Apply(const GivenSettings& given, Settings& settings) {
  for (const SettingSpec& spec : kSpecs) {
    const auto values = given.find(spec.name);
    if (values == given.end()) continue;
    for (const Given& value : values->second) {
      if (const absl::Status applied = spec.apply(value, settings); !applied.ok()) {
        return absl::InvalidArgumentError(absl::StrCat(value.origin, ": ", applied.message()));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSecurity(const Settings& settings) {
  const auto refuse = absl::InvalidArgumentError;
  if (settings.tls() == settings.tls_key.empty() || settings.tls() == settings.tls_ca.empty()) {
    return refuse("--tls-cert, --tls-key and --tls-ca go together: give all three");
  }
  if (!settings.tls() && !settings.dev && !settings.insecure) {
    return refuse(
        "without TLS, gRPC would be plaintext and open to all: give --tls-cert, --tls-key and "
        "--tls-ca (`weftctl trial-certs` makes some), --dev to try Weft on loopback, or "
        "--insecure");
  }
  if (settings.tls() && settings.insecure) {
    return refuse("--insecure means plaintext, and --tls-cert means TLS: remove one");
  }
  if (!settings.tls() && !settings.access_file.empty()) {
    return refuse("--access-file needs TLS: add --tls-cert, --tls-key and --tls-ca");
  }
  if (!settings.allowed_peers.entries().empty() && !settings.allowed_peers.has_addresses()) {
    return refuse(
        "--allow-peer lists only names, but gateways dial each other's addresses: add their "
        "network, such as 10.0.0.0/16");
  }
  return absl::OkStatus();
}

absl::Status CheckAddresses(const Settings& settings) {
  if (!settings.insecure && !settings.tls() && !settings.listen.is_loopback()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--listen ", settings.listen.ToString(),
        " is not a loopback address, and --dev listens only on those: use 127.0.0.1, or add TLS, "
        "or --insecure to serve everyone who can reach it"));
  }
  if (!settings.insecure && !settings.tls() && !settings.insecure_metrics &&
      !settings.metrics_listen.is_loopback()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--metrics-listen ", settings.metrics_listen.ToString(),
        " is not a loopback address, and serves plain HTTP: use 127.0.0.1, or add TLS, or "
        "--insecure-metrics to show the metrics to everyone who can reach it"));
  }
  const bool dual_stack = settings.listen.is_wildcard() && !settings.listen.is_v4();
  if (settings.advertise && !dual_stack && settings.advertise->is_v4() != settings.listen.is_v4()) {
    return absl::InvalidArgumentError(
        "--advertise and --listen must both be IPv4 or both IPv6, unless --listen is [::]:PORT");
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const SettingSpec> SettingSpecs() { return kSpecs; }

absl::StatusOr<GivenSettings> ReadConfigFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<text::YamlNode> documents, text::LoadYamlFile(path));
  GivenSettings given;
  for (const text::YamlNode& document : documents) {
    if (document.type != text::YamlNode::Type::kMap) {
      return text::ErrorAt(path, document.line,
                           "expected settings in YAML, as in \"listen: 127.0.0.1:7470\"");
    }
    for (const text::YamlNode& entry : document.children) {
      WEFT_RETURN_IF_ERROR(ReadEntry(entry, path, given));
    }
  }
  return given;
}

absl::StatusOr<Settings> ResolveSettings(const GivenSettings& file, const GivenSettings& flags) {
  GivenSettings defaults;
  for (const SettingSpec& spec : kSpecs) {
    if (spec.default_text != nullptr) defaults[spec.name] = {{spec.default_text, spec.name}};
  }
  Settings settings;
  WEFT_RETURN_IF_ERROR(Apply(defaults, settings));
  WEFT_RETURN_IF_ERROR(Apply(file, settings));
  if (flags.contains("socket")) settings.sockets.clear();
  if (flags.contains("allow-peer")) settings.allowed_peers = {};
  WEFT_RETURN_IF_ERROR(Apply(flags, settings));

  if (settings.dev) {
    const fs::path socket = settings.state_dir / "weft.sock";
    std::erase(settings.sockets, socket);
    settings.sockets.insert(settings.sockets.begin(), socket);
  }
  if (settings.sockets.empty()) settings.sockets = {"/run/weft/weft.sock"};
  if (settings.region_dir.empty()) {
    settings.region_dir = settings.dev ? settings.state_dir / "regions" : "/dev/shm/weft";
  }
  if (settings.allowed_peers.entries().empty() && (settings.dev || settings.insecure)) {
    settings.allowed_peers = security::AllowList::Everything();
  }
  WEFT_RETURN_IF_ERROR(CheckSecurity(settings));
  WEFT_RETURN_IF_ERROR(CheckAddresses(settings));
  return settings;
}

std::string FormatSettings(const Settings& settings) {
  YAML::Emitter out;
  const auto add = [&out](const char* key, const absl::AlphaNum& value) {
    out << key << absl::StrCat(value);
  };
  const auto add_quoted = [&out](const char* key, const std::string& value) {
    out << key << YAML::SingleQuoted << value;
  };
  const auto add_list = [&out](const char* key, const auto& values) {
    out << key << YAML::BeginSeq;
    for (const auto& value : values) out << YAML::SingleQuoted << value.c_str();
    out << YAML::EndSeq;
  };
  out << YAML::BeginMap;
  add("dev", settings.dev ? "true" : "false");
  add("insecure", settings.insecure ? "true" : "false");
  for (const auto& [key, path] :
       {std::pair("tls-cert", settings.tls_cert), std::pair("tls-key", settings.tls_key),
        std::pair("tls-ca", settings.tls_ca), std::pair("access-file", settings.access_file),
        std::pair("audit-log", settings.audit_log),
        std::pair("manifest-dir", settings.manifest_dir)}) {
    if (!path.empty()) add_quoted(key, path);
  }
  add_quoted("tls-peer-name", settings.tls_peer_name);
  const std::vector<std::string>& peers = settings.allowed_peers.entries();
  if (!peers.empty()) add_list("allow-peer", peers);
  add("insecure-metrics", settings.insecure_metrics ? "true" : "false");
  add("max-connections", settings.max_connections);
  add("max-attachments", settings.max_attachments);
  add_quoted("state-dir", settings.state_dir);
  add_quoted("listen", settings.listen.ToString());
  add_quoted("metrics-listen", settings.metrics_listen.ToString());
  if (settings.advertise) {
    IpPort advertise = *settings.advertise;
    if (advertise.port == 0) advertise.port = settings.listen.port;
    add_quoted("advertise", advertise.ToString());
  }
  add_list("socket", settings.sockets);
  if (!settings.pod_dir.empty()) add_quoted("pod-dir", settings.pod_dir);
  add_quoted("region-dir", settings.region_dir);
  if (settings.region_budget > 0) add("region-budget", text::FormatSize(settings.region_budget));
  add("mtu", settings.mtu);
  add("seal", FormatSeal(settings.seal));
  add("undeclared-grace", text::FormatDuration(settings.undeclared_grace));
  add("spin", text::FormatDuration(settings.spin));
  add("pollers", settings.pollers != 0 ? absl::StrCat(settings.pollers) : "auto");
  add("link-rate", text::FormatSize(settings.link_rate));
  add_quoted("devices", FormatDevices(settings.devices));
  add("log-level", settings.log_level);
  out << YAML::EndMap;
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace weft::weftd
