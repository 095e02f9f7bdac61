#include "api/libfabric/provider.h"

#include <algorithm>
#include <string>

#include "api/libfabric/fabric.h"
#include "api/libfabric/info.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr int kDefaultResolveTimeoutMs = 5000;
// MPI retries for ever when a queue is full of operations that wait for a later one.
constexpr int kDefaultQueueSize = 16384;

void DefineSettings(fi_provider* provider) {
  fi_param_define(provider, "socket", FI_PARAM_STRING,
                  "The gateway's attach socket (default: $WEFT_SOCKET, else /run/weft/weft.sock)");
  fi_param_define(provider, "domain", FI_PARAM_STRING,
                  "FABRIC/DOMAIN to attach to (default: $WEFT_DOMAIN, else default/default)");
  fi_param_define(provider, "token_file", FI_PARAM_STRING,
                  "A file with the domain's attach token (default: $WEFT_TOKEN_FILE, else none)");
  fi_param_define(provider, "gateway_port", FI_PARAM_INT,
                  "The gateway's port on a node that is named without one (default: this "
                  "program's own gateway for a local address, else 7470)");
  fi_param_define(provider, "resolve_timeout", FI_PARAM_INT,
                  "Milliseconds to wait for a peer named by node and service (default: %d)",
                  kDefaultResolveTimeoutMs);
  fi_param_define(provider, "tx_size", FI_PARAM_INT,
                  "Unfinished sends, reads, writes and atomics per endpoint (default: %d)",
                  kDefaultQueueSize);
  fi_param_define(provider, "rx_size", FI_PARAM_INT, "Posted receives per endpoint (default: %d)",
                  kDefaultQueueSize);
  fi_param_define(provider, "yield", FI_PARAM_BOOL,
                  "Whether polls that keep finding nothing yield the processor (default: yes)");
}

std::string Text(const char* name) {
  char* value = nullptr;
  return fi_param_get_str(Provider(), name, &value) == 0 && value != nullptr ? value : "";
}

std::optional<int> Number(const char* name, int least, int most) {
  int value = 0;
  if (fi_param_get_int(Provider(), name, &value) != 0) return std::nullopt;
  if (value < least || value > most) {
    throw Error(ErrorCode::kInvalidArgument, std::string("the setting ") + name + " must be from " +
                                                 std::to_string(least) + " to " +
                                                 std::to_string(most));
  }
  return value;
}

}  // namespace

fi_provider* Provider() {
  // The core skips a provider that is older than the version that a program asks for. Releases of
  // the 2.x series only append to what 1.17 has, which tables.h and newer_abi.h allow for.
  static fi_provider provider{
      .version = FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR),
      .fi_version = std::min<uint32_t>(fi_version(), FI_VERSION(2, 0xffff)),
      .name = "weft",
      .getinfo = Entry<&GetInfo>::Call,
      .fabric = Entry<&Fabric::Open>::Call,
      .cleanup = [] {},
  };
  return &provider;
}

ProviderSettings ProviderSettings::Read() {
  ProviderSettings settings;
  settings.attach.socket = Text("socket");
  settings.attach.domain = Text("domain");
  settings.attach.token_file = Text("token_file");
  if (const auto port = Number("gateway_port", 1, UINT16_MAX)) settings.gateway_port = *port;
  settings.resolve_timeout = std::chrono::milliseconds(
      Number("resolve_timeout", 0, INT32_MAX).value_or(kDefaultResolveTimeoutMs));
  settings.tx_size = Number("tx_size", 1, kMaxQueueSize).value_or(kDefaultQueueSize);
  settings.rx_size = Number("rx_size", 1, kMaxQueueSize).value_or(kDefaultQueueSize);
  int yield = 1;
  settings.yield = fi_param_get_bool(Provider(), "yield", &yield) != 0 || yield != 0;
  return settings;
}

weft::Domain Attach(const char* name, bool thread_safe, Progress progress) {
  AttachOptions options = ProviderSettings::Read().attach;
  if (name != nullptr) options.domain = name;
  options.thread_safe = thread_safe;
  options.progress = progress;
  return weft::Domain::Attach(options).OrThrow();
}

}  // namespace weft::fi

extern "C" __attribute__((visibility("default"))) fi_provider* fi_prov_ini() {
  weft::fi::DefineSettings(weft::fi::Provider());
  return weft::fi::Provider();
}
