// Finds out, outside any connection, which paths to a peer carry datagrams of some size. Both ends
// run one, with paths of the same names.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/link/link.h"
#include "dataplane/transport/dispatch.h"

namespace weft {

class PathTrial {
 public:
  // Each datagram tells its sender's progress, and takes its receiver one step beyond that.
  enum class Progress : uint8_t {
    kNothing = 0,
    kHeard = 1,     // The peer's datagrams arrive.
    kWorks = 2,     // Ours arrive too.
    kBothKnow = 3,  // The peer also knows that both directions work.
  };

  // One path, tried with datagrams of one size.
  struct SizedPath {
    uint16_t name = 0;
    Link* link = nullptr;  // It must outlive the trial.
    LinkAddress to;
    uint32_t datagram_size = 0;  // At least kLeastSize.
    Progress progress = Progress::kNothing;
  };

  static constexpr uint32_t kLeastSize = 32;

  // It asks until `end`, and answers for as long as it exists.
  PathTrial(ConnectionId remote_id, std::vector<SizedPath> paths, Instant end)
      : remote_id_(remote_id), paths_(std::move(paths)), end_(end) {}

  void Receive(const PacketRun& run);
  // Returns when it is next due.
  Instant Poll(Instant now);

  std::span<const SizedPath> paths() const { return paths_; }
  Instant end() const { return end_; }

 private:
  void Send(const SizedPath& path, bool asks) const;

  ConnectionId remote_id_;
  std::vector<SizedPath> paths_;
  Instant end_;
  Instant next_round_;
  size_t rounds_ = 0;
  Duration pause_ = std::chrono::milliseconds(2);
};

}  // namespace weft
