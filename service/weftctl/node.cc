// The node, its shares, devices, links and peers, and ping.
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/manifest/fields.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

constexpr uint32_t kDefaultPings = 3;
constexpr std::chrono::milliseconds kDefaultPingInterval{200};

// The node itself, or one of its lists. The first column names a row.
struct NodeSection {
  std::string word;
  std::vector<Column> columns;
  std::string field = word;  // A list comes from this field of the node.
};

const std::vector<NodeSection>& Parts() {
  static const std::vector<NodeSection> parts = {{"node",
                                                  {{"ADDRESS", "advertised_address"},
                                                   {"ID", "id"},
                                                   {"VERSION", "version"},
                                                   {"UPTIME", "start_time"},
                                                   {"MEMORY", "region_used_bytes"},
                                                   {"BUDGET", "region_budget_bytes"},
                                                   {"FULLEST", "fullest"},
                                                   {"MANIFESTS", "desired_state.applied_digest"},
                                                   {"NOT-APPLIED", "desired_state.error"},
                                                   {"SECRETS", "secret_fingerprints"},
                                                   {"FAULTS", "faults"}}},
                                                 {"shares",
                                                  {{"NAME", "name"},
                                                   {"USED", "used"},
                                                   {"CAPACITY", "capacity"},
                                                   {"BY-FABRIC", "used_by_fabric"}},
                                                  "shared_resources"},
                                                 {"devices",
                                                  {{"NAME", "name"},
                                                   {"KIND", "kind"},
                                                   {"PART", "part"},
                                                   {"DATAGRAM", "limits.datagram_bytes"},
                                                   {"READ", "rdma_read"},
                                                   {"NUMA", "numa_node"},
                                                   {"IN-USE", "in_use"},
                                                   {"WHY-NOT", "unused_reason"}}},
                                                 {"links",
                                                  {{"NAME", "name"},
                                                   {"ADDRESS", "address"},
                                                   {"TRANSPORT", "transport"},
                                                   {"SENT", "sent_bytes"},
                                                   {"RECEIVED", "received_bytes"},
                                                   {"PACKETS-OUT", "sent_packets"},
                                                   {"PACKETS-IN", "received_packets"}}},
                                                 {"peers",
                                                  {{"ADDRESS", "address"},
                                                   {"FABRIC", "fabric"},
                                                   {"STATE", "state"},
                                                   {"TRANSPORT", "transport"},
                                                   {"RTT", "round_trip_time"},
                                                   {"MTU", "path_mtu_bytes"},
                                                   {"PACKETS-OUT", "sent_packets"},
                                                   {"PACKETS-IN", "received_packets"},
                                                   {"RETRANSMITTED", "retransmitted_packets"},
                                                   {"SEALED", "sealed"},
                                                   {"READ", "rdma_read"},
                                                   {"FALLBACK", "fallback_reason"},
                                                   {"PROBLEM", "problem"}}}};
  return parts;
}

const NodeSection* FindPart(const std::string& word) {
  const std::string lower = absl::AsciiStrToLower(word);
  for (const NodeSection& part : Parts()) {
    if (lower == part.word || lower + "s" == part.word || lower == part.word + "s") return &part;
  }
  return nullptr;
}

absl::StatusOr<v1::Node> GetNode(GatewayClient& gateway, const Options& options) {
  if (!options.name.empty() || !options.selector.empty()) {
    return absl::InvalidArgumentError(options.kind +
                                      " takes no name or selector: choose the node with --gateway");
  }
  v1::Node node;
  WEFT_RETURN_IF_ERROR(gateway.Call("GetNode", v1::GetNodeRequest(), node));
  return node;
}

// Names the shared resource that is nearest to running out, such as "attachments:75%".
std::string DescribeFullest(const v1::Node& node) {
  const auto percent = [](const v1::SharedResource& shared) {
    return 100 * static_cast<double>(shared.used()) /
           static_cast<double>(std::max<uint64_t>(shared.capacity(), 1));
  };
  const auto fullest = std::ranges::max_element(node.shared_resources(), {}, percent);
  if (fullest == node.shared_resources().end() || fullest->used() == 0) return "";
  return absl::StrCat(fullest->name(), ":", static_cast<uint64_t>(percent(*fullest)), "%");
}

// Only a shared resource's name tells whether its figures are sizes.
void RoundSizes(Tree& figures) {
  for (Tree& figure : figures.children) {
    RoundSizes(figure);
    if (uint64_t bytes = 0; absl::SimpleAtoi(figure.text, &bytes)) {
      figure.text = text::FormatApproximateSize(static_cast<double>(bytes));
    }
  }
}

Tree TreeForTables(const v1::Node& node) {
  Tree tree = ToTree(node, Style::kRounded);
  for (Tree& field : tree.children) {
    if (field.key != "shared_resources") continue;
    for (Tree& shared : field.children) {
      if (TextAt(shared, "name").ends_with("_bytes")) RoundSizes(shared);
    }
  }
  tree.children.push_back(StringEntry("fullest", DescribeFullest(node)));
  return tree;
}

}  // namespace

std::vector<std::string> NodeWords() {
  std::vector<std::string> words(Parts().size());
  std::ranges::transform(Parts(), words.begin(), &NodeSection::word);
  return words;
}

bool IsNodeWord(const std::string& word) { return FindPart(word) != nullptr; }

absl::Status ShowNode(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const v1::Node node, GetNode(gateway, options));
  const NodeSection& part = *FindPart(options.kind);
  const Tree tree = options.wants_data() ? ToTree(node, Style::kData) : TreeForTables(node);
  const Tree* list = tree.Find(part.field);
  if (options.wants_data()) {
    return options.output->Document(list != nullptr ? *list : tree);
  }
  const auto rows = list != nullptr ? std::span(list->children) : std::span(&tree, 1);
  if (options.format == Format::kTable) return options.output->Rows(part.columns, rows);
  std::string names;
  for (const Tree& row : rows) names += text::Printable(TextAt(row, part.columns[0].path)) + "\n";
  return options.output->Text(names);
}

absl::Status DescribeNode(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const v1::Node node, GetNode(gateway, options));
  const Tree tree = ToTree(node, Style::kExact);
  const Tree* list = tree.Find(FindPart(options.kind)->field);
  return options.output->Text(FormatDocument(list != nullptr ? *list : tree, Format::kYaml));
}

absl::Status Ping(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const text::HostPort peer, text::ParseHostPort(options.destination));
  WEFT_ASSIGN_OR_RETURN(const ResourceName fabric, ParseName(FabricKind(), options.fabric));
  v1::PingRequest request;
  request.set_address(peer.ToString());
  request.set_fabric(fabric.Full());

  CatchInterrupts();
  const uint32_t count = options.count.value_or(kDefaultPings);
  uint64_t replies = 0;
  std::chrono::nanoseconds least = std::chrono::nanoseconds::max();
  std::chrono::nanoseconds most{0};
  std::chrono::nanoseconds sum{0};
  do {
    v1::PingResponse reply;
    const absl::Status status = gateway.Call("Ping", request, reply, Until::kTimeoutOrInterrupt);
    if (InterruptingSignal() != 0 && replies > 0) break;
    WEFT_RETURN_IF_ERROR(status);
    const std::chrono::nanoseconds time(
        google::protobuf::util::TimeUtil::DurationToNanoseconds(reply.round_trip_time()));
    ++replies;
    least = std::min(least, time);
    most = std::max(most, time);
    sum += time;
    const std::string line = absl::StrCat(
        "reply from ", reply.address(), " over ", reply.transport(), " in ",
        text::FormatApproximateDuration(time),
        reply.fallback_reason().empty() ? "" : ", as a fallback: ", reply.fallback_reason());
    WEFT_RETURN_IF_ERROR(options.wants_data() ? options.output->Record(ToTree(reply, Style::kData))
                                              : options.output->Text(text::Printable(line) + "\n"));
  } while (replies != count &&
           SleepUnlessInterrupted(options.interval.value_or(kDefaultPingInterval)));

  if (options.wants_data() || replies == 1) return absl::OkStatus();
  return options.output->Text(absl::StrCat(replies, " replies: min ",
                                           text::FormatApproximateDuration(least), ", mean ",
                                           text::FormatApproximateDuration(sum / replies), ", max ",
                                           text::FormatApproximateDuration(most), "\n"));
}

}  // namespace weft::ctl
