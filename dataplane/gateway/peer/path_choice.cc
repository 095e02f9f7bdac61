#include "dataplane/gateway/peer/path_choice.h"

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/link/route_mtu.h"
#include "dataplane/transport/wire.h"

namespace weft::gateway {
namespace {

// The first path has the shard numbers' own devices, and keeps the load on the devices even.
constexpr Duration kPatienceWithFirstPath = std::chrono::milliseconds(50);

using Progress = PathTrial::Progress;

// Both ends must arrive at the same name for a path and a size.
uint16_t TrialName(Transport transport, const Path& path, bool full) {
  return static_cast<int>(transport) << 8 | path.number << 1 | static_cast<int>(full);
}

uint32_t FullSize(const Path& path, const IpPort& peer) {
  size_t size = path.link->MaxDatagramSize(path.address);
  // Over udp, more than the node's own interface takes would say nothing about the path.
  if (path.port == nullptr) size = std::min<size_t>(size, MaxUdpPayloadTo(peer).value_or(size));
  return std::clamp(size, wire::kMinDatagramSize, kMaxBurstBytes);
}

// A connection over udp finds its own MTU, so there a small datagram is proof enough.
bool NeedsFullSize(Transport transport) { return transport != Transport::kUdp; }

std::vector<PathTrial::SizedPath> PathsToTry(const Candidates& candidates,
                                             PathChoice::Purpose purpose, const IpPort& peer) {
  std::vector<PathTrial::SizedPath> sized_paths;
  for (const Candidate& candidate : candidates.list) {
    for (const Path& path : candidate.paths) {
      for (const bool full : {false, true}) {
        if (purpose == PathChoice::Purpose::kConnect &&
            full != NeedsFullSize(candidate.transport)) {
          continue;
        }
        sized_paths.push_back(
            {.name = TrialName(candidate.transport, path, full),
             .link = path.link,
             .to = path.address,
             .datagram_size = full ? FullSize(path, peer) : PathTrial::kLeastSize});
      }
    }
  }
  return sized_paths;
}

}  // namespace

PathChoice::PathChoice(Candidates candidates, Purpose purpose, const IpPort& peer,
                       ConnectionId remote_id, Instant end)
    : candidates_(std::move(candidates)),
      peer_(peer),
      trial_(remote_id, PathsToTry(candidates_, purpose, peer), end) {}

void PathChoice::OnLinkEvent(const Link& link, const LinkEvent& event) {
  for (Candidate& candidate : candidates_.list) {
    for (Path& path : candidate.paths) {
      if (path.IsEndedBy(link, event)) path.failure = event.cause.message();
    }
  }
}

Progress PathChoice::ProgressOf(const Candidate& candidate, const Path& path, bool full) const {
  const auto sized_paths = trial_.paths();
  const uint16_t name = TrialName(candidate.transport, path, full);
  return std::ranges::find(sized_paths, name, &PathTrial::SizedPath::name)->progress;
}

std::optional<PathChoice::Choice> PathChoice::Best(Instant now, Transport current) {
  for (const Candidate& candidate : candidates_.list) {
    if (candidate.transport == current) break;
    bool may_yet_work = false;
    for (const Path& path : candidate.paths) {
      if (!path.failure.empty()) continue;
      if (ProgressOf(candidate, path, NeedsFullSize(candidate.transport)) == Progress::kBothKnow) {
        settle_at_ = std::min(settle_at_, now + kPatienceWithFirstPath);
        if (!may_yet_work || now >= settle_at_) return Choice{&candidate, &path};
      }
      may_yet_work = now < end();
    }
    if (may_yet_work) break;
  }
  return std::nullopt;
}

std::optional<PathChoice::Choice> PathChoice::Follow(Transport transport) const {
  const auto candidate = std::ranges::find(candidates_.list, transport, &Candidate::transport);
  if (candidate == candidates_.list.end()) return std::nullopt;
  for (const Path& path : candidate->paths) {
    if (transport == Transport::kUdp ||
        (path.failure.empty() && ProgressOf(*candidate, path, true) >= Progress::kWorks)) {
      return Choice{&*candidate, &path};
    }
  }
  return std::nullopt;
}

bool PathChoice::all_work() const {
  return std::ranges::all_of(trial_.paths(), [](const PathTrial::SizedPath& sized) {
    return sized.progress >= Progress::kWorks;
  });
}

std::vector<PathProbe> PathChoice::Findings() const {
  std::vector<PathProbe> findings;
  if (candidates_.list.empty()) findings.push_back({.problem = candidates_.mismatch});
  for (const Candidate& candidate : candidates_.list) {
    const PathProbe common{.transport = candidate.transport,
                           .expected = candidate.expected,
                           .can_read = candidate.read_access.reads != nullptr,
                           .problem = candidate.problem};
    if (candidate.paths.empty()) findings.push_back(common);
    for (const Path& path : candidate.paths) {
      PathProbe& found = findings.emplace_back(common);
      found.path = path.number;
      if (path.port != nullptr) found.device = path.port->link->device().info().name;
      found.full_size_bytes = FullSize(path, peer_);
      found.inbound = {.small = ProgressOf(candidate, path, false) >= Progress::kHeard,
                       .full_size = ProgressOf(candidate, path, true) >= Progress::kHeard};
      found.problem = path.failure;
    }
  }
  return findings;
}

void PathChoice::Conclude(std::vector<PathProbe>& ours, const std::vector<PathProbe>& theirs,
                          const IpPort& peer) {
  for (PathProbe& probe : ours) {
    for (const PathProbe& other : theirs) {
      if (other.transport == probe.transport && other.path == probe.path) {
        probe.outbound = other.inbound;
      }
    }
    if (!probe.problem.empty()) continue;
    if (!probe.inbound.small || !probe.outbound.small) {
      const char* what = probe.inbound.small    ? "nothing reaches the peer"
                         : probe.outbound.small ? "nothing arrives from the peer"
                                                : "nothing passes in either direction";
      probe.problem = Concat(what, "; ", AdviceFor(probe.transport, peer));
    } else if (!probe.inbound.full_size || !probe.outbound.full_size) {
      probe.problem = Concat("small datagrams pass, but not those of ", probe.full_size_bytes,
                             " bytes; give every interface and switch on the path the same MTU");
    }
  }
}

}  // namespace weft::gateway
