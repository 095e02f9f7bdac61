// Named ways to reach a gateway, kept in a file of the user's.
#pragma once

#include <array>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "service/weftctl/formats.h"
#include "service/weftctl/gateway_client.h"

namespace weft::ctl {

// Stands for no context, even if one is current.
inline constexpr std::string_view kNoContext = "none";

// Where a gateway is and how to call it. What is not given is empty.
struct Context {
  std::string gateway;
  std::string gateways;  // A context has this or `gateway`.
  std::string ca;
  std::string cert;
  std::string key;
  std::string token_file;
  std::string server_name;
};

// Each field of a context is both a flag and a key of the file.
struct ContextField {
  const char* name;
  std::string Context::*member;
  const char* value_name;  // This is "FILE" for a path.
  const char* help;
};

inline constexpr std::array<ContextField, 7> kContextFields = {{
    {"gateway", &Context::gateway, "HOST:PORT",
     "Default: $WEFT_GATEWAY, the context's, or 127.0.0.1:7470"},
    {"gateways", &Context::gateways, "HOST:PORT,...",
     "Call every address of each of these, all at once"},
    {"ca", &Context::ca, "FILE", "The authority that signed the gateway. Turns TLS on"},
    {"cert", &Context::cert, "FILE", "Your certificate"},
    {"key", &Context::key, "FILE", "Its private key"},
    {"token-file", &Context::token_file, "FILE", "Your bearer token"},
    {"server-name", &Context::server_name, "NAME",
     "The name in the gateway's certificate (default: its host)"},
}};

// What the command line says.
struct ContextChoice {
  std::string name;
  Context overrides;
};

struct ContextFile {
  std::string current;
  std::map<std::string, Context> contexts;
};

std::string FormatContextFile(const ContextFile& file);

// Reads the file, the environment, and the certificates and token that they lead to.
absl::StatusOr<GatewayContact> ResolveContact(const ContextChoice& choice);

// `action` is list, use, set or delete.
absl::Status RunContextCommand(const std::string& action, const std::string& name,
                               const ContextChoice& choice, Format format);

// Returns the names for shell completion, or none if the file cannot be read.
std::vector<std::string> ContextNames();

}  // namespace weft::ctl
