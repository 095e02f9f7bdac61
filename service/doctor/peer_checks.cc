#include "service/doctor/peer_checks.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "dataplane/formats/upgrade_step.h"
#include "service/text/quantity.h"

namespace weft::doctor {
namespace {

using absl::StrCat;
using enum CheckOutcome;

struct ProbedDirection {
  IpPort from;
  IpPort to;
  ProbeArrivals arrived;
};

std::string FixForSilence(Transport transport, const ProbedDirection& direction) {
  switch (transport) {
    case Transport::kEfa:
      return "give the security group an inbound and an outbound rule that allow all traffic from "
             "and to itself; EFA cannot reach another availability zone or VPC";
    case Transport::kVerbs:
      return "put both devices on one network, and allow UDP port 4791 (RoCE) between them";
    default:
      return StrCat("allow UDP from ", direction.from.ToString(), " to ", direction.to.ToString(),
                    " in the firewalls, security groups and network policies between them");
  }
}

std::string NameOf(const PathProbe& path) {
  return StrCat(std::string(TransportName(path.transport)), path.device.empty() ? "" : " ",
                path.device);
}

Finding CheckDirection(const PathProbe& path, const ProbedDirection& direction) {
  const std::string subject =
      StrCat(NameOf(path), " ", direction.from.ToString(), " -> ", direction.to.ToString());
  if (!direction.arrived.small) {
    return {"probe", subject, kFailed, "no datagram arrives",
            FixForSilence(path.transport, direction)};
  }
  if (direction.arrived.full_size) {
    return {"probe", subject, kOk, "small and full-size datagrams arrive"};
  }
  // A connection over udp finds the largest datagram that passes. The other links have one fixed
  // size.
  const bool adapts = path.transport == Transport::kUdp;
  return {"probe", subject, adapts ? kWarning : kFailed,
          StrCat("small datagrams arrive, but full-size ones (", path.full_size_bytes,
                 " bytes here) do not"),
          StrCat("give every interface and switch on the path the same MTU",
                 adapts ? ", or start both gateways with the --mtu that the path carries" : "")};
}

void CheckPath(const IpPort& self, const IpPort& peer, const PathProbe& path, Findings& out) {
  if (path.full_size_bytes != 0) {
    out.push_back(CheckDirection(path, {self, peer, path.outbound}));
    out.push_back(CheckDirection(path, {peer, self, path.inbound}));
  } else if (path.expected) {
    out.push_back(FromProblem("probe", NameOf(path), kFailed, path.problem,
                              "put that right, or leave it out of the fabric's transport policy"));
  } else {
    out.push_back({"probe", NameOf(path), kSkipped, "neither node has a device for it"});
  }
}

Finding CheckConnection(const PingResult& result) {
  const std::string peer = result.gateway.ToString();
  const PingReply& reply = result.reply;
  if (reply.transport == Transport::kNone) {
    return {"connection", peer, kFailed, "the gateways cannot connect over any transport",
            "make one transport pass in both directions; the gateway's log has each attempt"};
  }
  const bool reads = std::ranges::any_of(result.paths, [&](const PathProbe& path) {
    return path.transport == reply.transport && path.can_read;
  });
  const std::string detail =
      StrCat("over ", std::string(TransportName(reply.transport)), reads ? " with RDMA read" : "",
             ", a round trip in ", text::FormatApproximateDuration(reply.round_trip));
  if (reply.fallback.empty()) return {"connection", peer, kOk, detail};
  return {"connection", peer, kWarning, StrCat(detail, ", as a fallback"), reply.fallback};
}

std::string FixForRefusal(const absl::Status& status, const std::string& fabric) {
  if (absl::StrContains(status.message(), "--allow-peer")) {
    return "list each gateway's address under --allow-peer on the other";
  }
  if (absl::StrContains(status.message(), "certificate")) {
    return "give both gateways valid certificates of one CA, with the same --tls-peer-name";
  }
  if (absl::IsPermissionDenied(status) || absl::IsFailedPrecondition(status)) {
    return StrCat("give both gateways the fabric ", fabric,
                  " with the same --secret-file, and each an --advertise address of its own");
  }
  return "check the address, that weftd runs there, that both or neither use TLS, and that its TCP "
         "port is open to this node";
}

}  // namespace

void CheckPeer(const IpPort& self, const std::string& peer, const std::string& fabric,
               const absl::StatusOr<PingResult>& probe, TrafficChecks& traffic, Findings& out) {
  if (absl::EndsWith(probe.status().message(), std::string(kUpgradeStep))) {
    return out.push_back(FromProblem("peer", peer, kFailed, StrCat(probe.status().message()), ""));
  }
  if (!probe.ok()) {
    return out.push_back({"peer", peer, kFailed, StrCat(probe.status().message()),
                          FixForRefusal(probe.status(), fabric)});
  }
  if (probe->gateway == self) {
    return out.push_back({"peer", peer, kWarning, "that is this gateway, so nothing was probed",
                          "name another gateway"});
  }
  out.push_back({"peer", peer, kOk, StrCat("it answers gRPC and shares the fabric ", fabric)});
  for (const PathProbe& path : probe->paths) CheckPath(self, probe->gateway, path, out);
  out.push_back(CheckConnection(*probe));
  if (out.back().verdict == kOk && probe->reply.round_trip >= kLongRoundTrip) {
    traffic.Explain(out.back());
  }
}

}  // namespace weft::doctor
