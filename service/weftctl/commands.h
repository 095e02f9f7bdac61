// One function for each subcommand.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/manifest/kinds.h"
#include "service/weftctl/formats.h"
#include "service/weftctl/gateway_client.h"
#include "service/weftctl/output.h"

namespace weft::ctl {

class Inputs;

// What the command line said. Each command reads the members that it has arguments for.
struct Options {
  // A command that can run on many gateways at once reads and prints through these.
  Inputs* inputs = nullptr;
  Output* output = nullptr;
  bool on_fleet = false;

  Format format = Format::kTable;
  std::string kind;
  std::string name;
  std::string destination;
  std::string file;
  std::string selector;
  std::string etag;
  std::string fabric = "default";
  std::vector<std::string> labels;              // Each is "KEY=VALUE", or "KEY-" to remove a label.
  std::map<std::string, std::string> settings;  // The key is the flag.
  std::vector<std::string> destination_labels;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
  std::optional<uint32_t> count;
  std::optional<std::chrono::nanoseconds> interval;
  std::optional<std::chrono::nanoseconds> duration;
  std::vector<uint64_t> sizes;
  bool use_regions = false;
  bool dry_run = false;
  bool force = false;
  bool ignore_missing = false;
  bool allow_incomplete = false;
  bool no_wait = false;

  bool wants_data() const { return IsData(format); }
};

using Command = absl::Status (*)(GatewayClient&, const Options&);

absl::Status Create(GatewayClient& gateway, const Options& options);
absl::Status Get(GatewayClient& gateway, const Options& options);
absl::Status List(GatewayClient& gateway, const Options& options);
absl::Status Describe(GatewayClient& gateway, const Options& options);
absl::Status Update(GatewayClient& gateway, const Options& options);
absl::Status Delete(GatewayClient& gateway, const Options& options);
absl::Status Detach(GatewayClient& gateway, const Options& options);
absl::Status Watch(GatewayClient& gateway, const Options& options);
absl::Status Apply(GatewayClient& gateway, const Options& options);
absl::Status Put(GatewayClient& gateway, const Options& options);
absl::Status Cat(GatewayClient& gateway, const Options& options);
absl::Status Reset(GatewayClient& gateway, const Options& options);
absl::Status Copy(GatewayClient& gateway, const Options& options);
absl::Status Cancel(GatewayClient& gateway, const Options& options);
absl::Status Ping(GatewayClient& gateway, const Options& options);
absl::Status Top(GatewayClient& gateway, const Options& options);
absl::Status Doctor(GatewayClient& gateway, const Options& options);

// Refuses `--output name`, for the commands whose results have no names.
absl::Status CheckFormat(const char* command, const Options& options);

// Whether `status` is Doctor's way to say that it ran, and that some checks failed.
bool ChecksFailed(const absl::Status& status);

// "node", "devices", "links" and "peers", which get, list and describe take in place of a kind.
std::vector<std::string> NodeWords();
bool IsNodeWord(const std::string& word);
absl::Status ShowNode(GatewayClient& gateway, const Options& options);
absl::Status DescribeNode(GatewayClient& gateway, const Options& options);

// The commands that make or change one resource share these.

// Fills in the settings and labels that were given, and returns the paths of those fields.
absl::StatusOr<std::vector<std::string>> ReadSettings(const ResourceKind& kind,
                                                      const Options& options, Message& resource);
// Prints `sentence`, or the resource if --output asks for it.
absl::Status Report(const ResourceKind& kind, const Message& resource, const std::string& sentence,
                    const Options& options);

}  // namespace weft::ctl
