#include "service/doctor/doctor.h"

#include <algorithm>

#include "dataplane/formats/upgrade_step.h"
#include "dataplane/gateway/node.h"
#include "service/doctor/health.h"
#include "service/doctor/host_checks.h"
#include "service/doctor/peer_checks.h"
#include "service/doctor/traffic_checks.h"
#include "service/text/quote.h"
#include "weft/v1/gateway.pb.h"

namespace weft {
namespace {

using doctor::CheckOutcome;
using doctor::Finding;
using doctor::Findings;

v1::CheckResult ToProto(CheckOutcome verdict) {
  constexpr v1::CheckResult kResults[] = {v1::CHECK_RESULT_SKIPPED, v1::CHECK_RESULT_OK,
                                          v1::CHECK_RESULT_WARNING, v1::CHECK_RESULT_FAILED};
  return kResults[static_cast<size_t>(verdict)];
}

uint32_t MaxUdpMtu(Node& node) {
  const std::vector<LinkStats> links = node.GetStats().links;
  const auto udp = std::ranges::find(links, Transport::kUdp, &LinkStats::transport);
  return udp == links.end() ? 0 : udp->max_mtu;
}

// Opens the fabric's queue pairs and buffers.
void CheckLinks(Node& node, const FabricInfo& fabric, Findings& out) {
  const Result<TransportOffers> offers = node.OfferTransports(fabric.id);
  if (!offers.ok()) {
    return out.push_back({"links", "", CheckOutcome::kWarning,
                          std::string(offers.status().message()),
                          "run the checks again in a few seconds"});
  }
  for (const TransportOffer& offer : *offers) {
    if (!offer.expected) continue;
    const std::string name(TransportName(offer.transport));
    if (offer.problem.empty()) {
      out.push_back({"links", name, CheckOutcome::kOk, "open for the fabric " + fabric.name});
    } else {
      out.push_back(doctor::FromProblem("links", name, CheckOutcome::kFailed, offer.problem,
                                        "put that right, or leave it out of the fabric's policy"));
    }
  }
}

void CheckHealth(const std::vector<Health::Verdict>& faults, Findings& out) {
  if (faults.empty()) out.push_back({"health", "", CheckOutcome::kOk, "the gateway is ready"});
  for (const Health::Verdict& fault : faults) {
    out.push_back(doctor::FromProblem("health", fault.check, CheckOutcome::kFailed, fault.problem,
                                      "put that right, or restart the gateway"));
  }
}

void CheckReleases(const OtherReleases& others, const std::string& only_fabric, Findings& out) {
  const std::string fix(kUpgradeStep);
  if (const std::optional<std::string> problem = others.library()) {
    out.push_back({"releases", "libweft", CheckOutcome::kWarning,
                   "a program was lately refused: " + *problem, fix});
  }
  for (const OtherReleases::Gateway& gateway : others.gateways()) {
    if (!only_fabric.empty() && gateway.fabric != only_fabric) continue;
    out.push_back(doctor::FromProblem("releases", gateway.address, CheckOutcome::kWarning,
                                      gateway.problem, fix));
  }
}

void Report(const Findings& findings, v1::DiagnoseResponse& response) {
  CheckOutcome worst = CheckOutcome::kOk;
  for (const Finding& finding : findings) {
    worst = std::max(worst, finding.verdict);
    v1::Check& check = *response.add_checks();
    check.set_name(finding.check);
    check.set_subject(text::Printable(finding.subject));
    check.set_result(ToProto(finding.verdict));
    check.set_detail(text::Printable(finding.detail));
    check.set_fix(text::Printable(finding.fix));
  }
  response.set_result(ToProto(worst));
}

}  // namespace

absl::Status Doctor::Diagnose(const std::string& peer, const std::string& fabric,
                              const std::string& only_fabric, Duration timeout,
                              v1::DiagnoseResponse& response) const {
  const Instant deadline = After(Now(), timeout);
  const IpPort& self = node_.advertised_address();
  response.set_address(self.ToString());
  Findings findings;
  health_.Refresh();
  const std::vector<Health::Verdict> faults = health_.faults();
  CheckHealth(faults, findings);
  // The other checks would wait for the part that hangs.
  if (std::ranges::any_of(faults, &Health::Verdict::restart_helps)) {
    Report(findings, response);
    return absl::OkStatus();
  }

  const absl::StatusOr<FabricInfo> info =
      lookup_.FindFabric(fabric.empty() ? std::string("default") : fabric);
  if (!info.ok() && !(fabric.empty() && peer.empty())) return info.status();

  const Discovery& discovery = node_.rdma_devices();
  const std::vector<devices::NodeDevice> all = devices::ListNodeDevices(discovery);
  findings.push_back(doctor::CheckAddress(self));
  doctor::CheckDevices(all, discovery.absence, findings);
  doctor::CheckDeviceFiles(all, findings);
  findings.push_back(
      doctor::CheckMemlock(all, MemlockLimit(), shared_.Describe(Shared::kRegionBudget).capacity));
  findings.push_back(doctor::CheckRegionDirectory(all, region_dir_));
  findings.push_back(doctor::CheckHugePages(all, region_dir_));
  findings.push_back(doctor::CheckMtu(self, MaxUdpMtu(node_)));
  if (info.ok()) CheckLinks(node_, *info, findings);
  CheckReleases(shared_.refusals().other_releases(), only_fabric, findings);
  doctor::TrafficChecks traffic(node_, lookup_, only_fabric);
  traffic.CheckRoundTrips(round_trips_, findings);
  if (!peer.empty()) {
    doctor::CheckPeer(self, peer, info->name, peering_.Probe(peer, info->name, deadline - Now()),
                      traffic, findings);
  }
  Report(findings, response);
  return absl::OkStatus();
}

}  // namespace weft
