// Tries the candidates of a handshake or a probe, and tells which work and why the others do not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dataplane/gateway/peer/ports.h"
#include "dataplane/transport/path_trial.h"

namespace weft::gateway {

// What most often keeps a transport's datagrams from passing, as an instruction.
std::string AdviceFor(Transport transport, const IpPort& peer);

class PathChoice {
 public:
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

  // Whether a transport ahead of `current` has a path to try. kNone comes after all.
  bool HasBetterThan(Transport current) const;
  // The best ahead of `current` that both ends know to work, once nothing better still may.
  std::optional<Choice> Best(Instant now, Transport current) const;
  // A path of the transport that the peer chose. Udp is taken on trust.
  std::optional<Choice> Follow(Transport transport) const;
  // What is wrong with the transports ahead of `chosen`. Empty if nobody expected any of them.
  std::string Explain(Transport chosen) const;

  // For a probe.
  bool all_work() const;
  // It cannot know all that reached the peer, so `outbound` and `problem` are for Conclude.
  std::vector<PathProbe> Findings() const;
  static void Conclude(std::vector<PathProbe>& ours, const std::vector<PathProbe>& theirs,
                       const IpPort& peer);

 private:
  PathTrial::Progress ProgressOf(const Candidate& candidate, const Path& path, bool full) const;

  Candidates candidates_;
  IpPort peer_;
  PathTrial trial_;
};

}  // namespace weft::gateway
