#include "dataplane/gateway/peer/paths.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft::gateway {

void Candidates::KeepAllowed(const LinkPolicy& policy) {
  const size_t outdated = std::erase_if(list, [&](const Candidate& candidate) {
    return candidate.transport != Transport::kShm &&
           std::ranges::count(policy.allowed, candidate.transport) == 0;
  });
  if (outdated != 0) mismatch = "the fabric's transport policy has just changed";
}

bool Candidates::HasBetterThan(Transport current) const {
  for (const Candidate& candidate : list) {
    if (candidate.transport == current) break;
    if (!candidate.paths.empty()) return true;
  }
  return false;
}

std::string Candidates::Explain(Transport chosen, const IpPort& peer) const {
  // Without any link, even a transport that nobody expected is worth a word if it is the only one.
  const bool tell_all =
      chosen == Transport::kNone && std::ranges::none_of(list, &Candidate::expected);
  std::string all = mismatch;
  for (const Candidate& candidate : list) {
    if (candidate.transport == chosen) break;
    if (!candidate.expected && !tell_all) continue;
    std::string why = candidate.problem;
    if (why.empty()) why = candidate.paths.front().failure;
    if (why.empty())
      why = "a probe did not pass both ways; " + AdviceFor(candidate.transport, peer);
    all += Concat(all.empty() ? "" : "; ", TransportName(candidate.transport), ": ", why);
  }
  return all;
}

std::string AdviceFor(Transport transport, const IpPort& peer) {
  if (transport == Transport::kUdp) {
    return Concat("check that UDP port ", peer.port, " is open both ways");
  }
  return transport == Transport::kEfa
             ? "check that the security group allows all traffic to and from itself, and that both "
               "nodes are in one availability zone"
             : "check that both devices are on one network with one MTU, and that UDP port 4791 "
               "(RoCE) is open both ways";
}

}  // namespace weft::gateway
