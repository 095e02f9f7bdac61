#include "service/weftctl/fleet.h"

#include <netdb.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/ip_port.h"
#include "service/text/quote.h"
#include "service/weftctl/exit_code.h"
#include "service/weftctl/fleet_output.h"

namespace weft::ctl {
namespace {

// The number is bounded because each gateway takes a thread and a connection.
constexpr size_t kMaxGateways = 4096;

struct Member {
  GatewayContact contact;
  absl::Status outcome;  // This starts as an error for a name that has no address.
};

absl::StatusOr<FleetOutput::Style> StyleOf(const std::string& command, const Options& options) {
  FleetOutput::Style style{.format = options.format};
  if (command == "watch" || command == "ping" || command == "top") {
    style.is_series = true;
    style.is_live = command == "watch" || options.count.value_or(1) != 1;
    return style;
  }
  for (const char* plain : {"get", "list", "describe", "create", "update", "label", "delete",
                            "detach", "reset", "apply", "doctor", "bench", "profile"}) {
    if (command != plain) continue;
    if (options.etag.empty()) return style;
    return absl::InvalidArgumentError(
        "--etag cannot go with --gateways, as each gateway has its own: name one with --gateway");
  }
  return absl::InvalidArgumentError(
      command +
      " works on one gateway, and --gateways or the context names many: name one with "
      "--gateway");
}

absl::StatusOr<std::set<IpPort>> LookUp(const text::HostPort& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot look up ", text::Quote(name.host), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::set<IpPort> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (std::optional<IpPort> address = IpPort::FromSockaddr(each->ai_addr)) {
      address->port = name.port;
      addresses.insert(*address);
    }
  }
  return addresses;
}

// Returns the gateways in the order given, and each address once.
absl::StatusOr<std::vector<Member>> FindMembers(GatewayContact contact) {
  std::vector<Member> members;
  std::set<IpPort> seen;
  for (const text::HostPort& name : std::exchange(contact.fleet, {})) {
    GatewayContact each = contact;
    each.address = name;
    // A certificate is checked against what the user wrote, never against what DNS answered.
    if (each.server_name.empty() && !each.tls.ca.empty()) each.server_name = name.host;
    const absl::StatusOr<std::set<IpPort>> addresses = LookUp(name);
    if (!addresses.ok()) {
      members.push_back({each, addresses.status()});
      continue;
    }
    for (const IpPort& address : *addresses) {
      WEFT_ASSIGN_OR_RETURN(each.address, text::ParseHostPort(address.ToString()));
      if (seen.insert(address).second) members.push_back({each});
    }
  }
  if (members.size() <= kMaxGateways) return members;
  return absl::InvalidArgumentError(absl::StrCat("--gateways stands for ", members.size(),
                                                 " addresses: give at most ", kMaxGateways));
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Summarize(std::span<const Member> members) {
  std::vector<absl::Status> failures;
  for (const Member& member : members) {
    if (!member.outcome.ok()) failures.push_back(member.outcome);
  }
  if (failures.empty()) return absl::OkStatus();
  const std::string summary =
      absl::StrCat("failed on ", failures.size(), " of ", members.size(), " gateways");
  const absl::Status& first = failures.front();
  const auto is_alike = [&](const absl::Status& each) { return ExitCode(each) == ExitCode(first); };
  if (!std::ranges::all_of(failures, is_alike)) return absl::UnknownError(summary);
  absl::Status status(first.code(), summary);
  first.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { status.SetPayload(type, payload); });
  return status;
}

}  // namespace

absl::Status RunOnFleet(const std::string& name, Command command, const GatewayContact& contact,
                        std::chrono::nanoseconds timeout, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const FleetOutput::Style style, StyleOf(name, options));
  WEFT_ASSIGN_OR_RETURN(std::vector<Member> members, FindMembers(contact));
  std::vector<std::string> labels(members.size());
  std::ranges::transform(members, labels.begin(),
                         [](const Member& member) { return member.contact.address.ToString(); });
  FleetOutput output(style, labels);
  RaiseDescriptorLimit();

  // A command that fails before its first call had bad input. That is the same for every gateway,
  // so it is reported once.
  std::atomic<Member*> with_bad_input = nullptr;
  const auto run = [&](Member& member, FleetOutput::Part& part) {
    Options own = options;
    own.output = &part;
    own.on_fleet = true;
    GatewayClient gateway(member.contact, timeout);
    member.outcome = command(gateway, own);
    if (absl::IsInvalidArgument(member.outcome) && !gateway.was_called()) {
      with_bad_input = &member;
    } else {
      part.End(member.outcome);
    }
  };
  std::vector<std::jthread> threads;
  for (size_t index = 0; index < members.size(); ++index) {
    Member& member = members[index];
    if (!member.outcome.ok()) {
      output.part(index).End(member.outcome);
      continue;
    }
    try {
      threads.emplace_back(run, std::ref(member), std::ref(output.part(index)));
    } catch (const std::system_error& error) {
      member.outcome = absl::ResourceExhaustedError(
          absl::StrCat("not tried, as no thread could be started: ", error.what()));
      output.part(index).End(member.outcome);
    }
  }
  threads.clear();

  if (const Member* member = with_bad_input; member != nullptr) return member->outcome;
  WEFT_RETURN_IF_ERROR(output.Finish());
  return Summarize(members);
}

}  // namespace weft::ctl
