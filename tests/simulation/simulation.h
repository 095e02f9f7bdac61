// Two Connections on a simulated network, with owners that make traffic and check all of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "dataplane/transport/connection.h"
#include "dataplane/transport/sealed_link.h"
#include "tests/simulation/simulated_link.h"

namespace weft::simulation {

// Every node serves the same bytes, under any name but kMissingSource.
ConstBytes SourceMemory();
inline constexpr uint64_t kMissingSource = 404;

// What one pass of a poller takes. Without it, time would stand still while a node is busy.
inline constexpr Duration kPollTime = std::chrono::microseconds(1);

class Node final : public ConnectionHandler {
 public:
  struct Pull {
    PullSource source;
    std::vector<std::byte> destination;  // Freed once the pull has ended and been checked.
    std::optional<ErrorCode> result;
    bool cancelled = false;
  };

  // Without a `shared` tenant, it has one of its own.
  Node(const ConnectionOptions& options, const Instant& now, uint64_t seed,
       Tenant* shared = nullptr);

  // Replaces the connection, which must be unused, by a sealed one.
  void Seal(std::string_view secret, const SealParty& local, const SealParty& remote);

  // Messages of random sizes up to `max_size`, sent as the connection takes them.
  void QueueMessages(size_t count, size_t max_size);
  PullId StartPull(uint64_t offset, uint64_t length, uint64_t name = 0);
  void CancelPull(PullId id);

  // Receives all that has arrived on `inbound`, and transmits if that is due.
  void Poll(SimulatedLink& inbound);
  Instant NextEvent() const;
  // Everything that it was asked to do has ended, and its messages are acknowledged.
  bool is_done() const;

  void OnMessage(const SplitBytes& message) override;
  ErrorCode OnPullData(PullId id, const PullData& data) override;
  void OnPullDone(PullId id, ErrorCode error) override;
  ErrorCode ReadSource(const PullSource& source, const PullRoom& room) override;
  void OnSourceRead(const PullSource&, uint64_t bytes) override { bytes_served += bytes; }

  SimulatedLink link;  // Outbound.
  TransportResources resources;
  Tenant own_tenant;
  Tenant& tenant;
  ConnectionCounters counters;
  std::optional<SealedLink> seal;
  std::optional<Connection> connection;  // Without one, the node answers with resets.

  Node* peer = nullptr;
  Instant paused_until;
  std::function<void()> after_message;
  std::function<ErrorCode(PullId)> before_pull_data;
  ErrorCode source_error = ErrorCode::kOk;
  Range unreadable;  // Of SourceMemory().

  std::map<PullId, Pull> pulls;
  std::vector<PullId> completion_order;
  std::deque<ConstBytes> undelivered;  // Accepted by the connection, and yet to reach the peer.
  size_t messages_received = 0;
  uint64_t bytes_served = 0;
  std::vector<std::string> violations;

 private:
  void SendBacklog();

  std::unique_ptr<SealWorkspace> seal_workspace_;
  const Instant& now_;
  std::mt19937_64 random_;
  std::deque<ConstBytes> backlog_;
  size_t open_pulls_ = 0;
};

class Simulation {
 public:
  static constexpr ConnectionId kLeftId = 0x1111;
  static constexpr ConnectionId kRightId = 0x2222;

  explicit Simulation(uint64_t seed, const Path& path = {}, size_t max_datagram_size = 1472,
                      bool reliable = false);

  // Comes before any traffic. The seeds are the same in every run.
  void Seal(std::string_view left_secret = "secret", std::string_view right_secret = "secret");
  void SetPaths(const Path& path) { left.link.path() = right.link.path() = path; }
  // False if `limit` passes first.
  bool RunUntil(const std::function<bool()>& condition, Duration limit = std::chrono::seconds(60));
  void RunFor(Duration span);

  // Runs until both nodes are done. Returns what went wrong on the way, and what was not given
  // back.
  std::vector<std::string> Finish();

  Instant now = Instant() + std::chrono::hours(1);
  Node left;
  Node right;
};

}  // namespace weft::simulation
