// Tries the candidates of a handshake or a probe, and tells which work and why the others do not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dataplane/gateway/peer/paths.h"
#include "dataplane/transport/path_trial.h"

namespace weft::gateway {

class PathChoice {
 public:
  // A probe tries each path with two sizes of datagram, and a connection with only one.
  enum class Purpose : uint8_t { kConnect, kProbe };

  struct Choice {
    const Candidate* candidate = nullptr;
    const Path* path = nullptr;
  };

  PathChoice(Candidates candidates, Purpose purpose, const IpPort& peer, ConnectionId remote_id,
             Instant end);

  void Receive(const PacketRun& run) { trial_.Receive(run); }
  void OnLinkEvent(const Link& link, const LinkEvent& event);
  // Returns when it is next due.
  Instant Poll(Instant now) { return trial_.Poll(now); }
  Instant end() const { return trial_.end(); }

  // The best path of a transport ahead of `current` that both ends know to work. There is none
  // while a still better transport may yet prove to work.
  std::optional<Choice> Best(Instant now, Transport current);
  // A path of the transport that the peer chose. Over udp, its packet is proof enough.
  std::optional<Choice> Follow(Transport transport) const;
  std::string Explain(Transport chosen) const { return candidates_.Explain(chosen, peer_); }

  // The rest is for a probe.
  bool all_work() const;
  // One end cannot know all that reached the other, so Conclude fills in `outbound` and `problem`
  // from the findings of both.
  std::vector<PathProbe> Findings() const;
  static void Conclude(std::vector<PathProbe>& ours, const std::vector<PathProbe>& theirs,
                       const IpPort& peer);

 private:
  PathTrial::Progress ProgressOf(const Candidate& candidate, const Path& path, bool full) const;

  Candidates candidates_;
  IpPort peer_;
  PathTrial trial_;
  Instant settle_at_ = kNever;  // From then on, a path need not be the first of its candidate.
};

}  // namespace weft::gateway
