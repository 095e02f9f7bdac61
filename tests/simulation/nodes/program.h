// A client process: the library's endpoint, and a workload that the seed picks.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "dataplane/library/buffers/registered_memory.h"
#include "tests/simulation/nodes/ledger.h"
#include "tests/simulation/nodes/node.h"

namespace weft {
class EndpointCore;
namespace gateway {
class Shard;
}  // namespace gateway
}  // namespace weft

namespace weft::simulation {

class Program;

inline constexpr uint64_t kLargestBytes = 600 * kKiB;  // Past two staging slots.
inline constexpr uint64_t kLeastBytesByRead = 64 * kKiB;

// What the programs of a run share.
struct Cast {
  enum class Phase : uint8_t {
    kWorking,
    kDraining,  // They only receive.
    kRollCall,  // Each sends to each, once.
    kResting,   // They cancel their receives.
  };

  // The size of a message, a read or a write that may be large.
  uint64_t LargeSize(uint64_t least) const {
    World& world = World::Get();
    return world.Between(favours_reads && !world.OneIn(4) ? kLeastBytesByRead : least, large_bytes);
  }

  Phase phase = Phase::kWorking;
  Duration pause{};  // The longest between two things that a program does.
  uint64_t rounds = 0;
  uint64_t acts_left = 0;      // In this round, for all programs together.
  uint64_t large_bytes = 0;    // The longest message, read or write.
  bool favours_reads = false;  // Most of the large ones are long enough to go by RDMA read.
  bool direct_local = true;
  bool same_domain = true;
  uint32_t max_unexpected_messages = 0;
  std::map<IpPort, GatewayProcess*> gateways;  // Each node's latest.
  size_t shard_numbers = 1;                    // Endpoints get one below this.
  Ledger ledger;
  std::vector<Program*> programs;  // All that ever attached.
};

class Program : public Party {
 public:
  enum class Fate : uint8_t { kLive, kClose, kDie };

  // With a `receiver`, it only sends to that program, and ends at its last completion.
  Program(const std::string& program_name, Node& node, FabricId fabric, Cast& cast,
          Program* receiver = nullptr);
  ~Program();

  void Doom(Fate fate);
  // It will not poll for this long.
  void Compute(Duration span) { busy_for_ = span; }
  // If `address` lies in a window that it can close, it will. Returns how soon, or else zero.
  Duration CloseWindowSoon(const void* address);
  bool doomed() const { return fate_ != Fate::kLive; }
  bool visits() const { return receiver_ != nullptr; }
  const Tenant& tenant() const { return tenant_; }
  Node& node() const { return node_; }
  // Whether it has done what the phase asks of it.
  bool InStep() const { return doomed() ? tenant_.removed : !visits() && phase_ == cast_.phase; }
  void Audit() const;
  // A device is reading or writing these bytes now.
  void CheckTouch(ConstBytes bytes) const;

 private:
  struct Opened {
    Window* window;
    std::vector<std::shared_ptr<RegisteredMemory>> registrations;
  };

  void Run();
  void Work();
  void Visit();
  void Open();
  void Close();
  void Leave();
  size_t Collect(Duration timeout);
  void FollowPhase();

  void Act();
  void Send(Program& to, uint64_t size, bool large, bool inject = false);
  void Receive(bool tagged, bool large, Program* from);
  void KeepReceivesPosted();
  void Reach(Program& owner);
  void Rewrite(const Entry& failed);
  Status Post(const Entry& entry, const Program& owner);
  void Cancel(uint64_t id);
  void OpenWindow();
  void GrantWindow(Window& window);
  void ReplaceWindow(Opened& opened);

  Entry NewEntry(Operation operation, const Program* peer, uint64_t size);
  void Record(const Entry& entry, const Status& status);
  MutableBytes Allocate(uint64_t size, bool in_region);
  Peer PeerOf(const Program& program);

  Node& node_;
  Cast& cast_;
  Program* const receiver_;
  Duration busy_for_{};
  Tenant tenant_;
  std::shared_ptr<const RegionHandle> unmapped_region_;
  UniqueFd epoll_;
  RegionDirectory regions_;
  RegistrationTable registrations_;
  std::unique_ptr<EndpointCore> endpoint_;
  Fiber& fiber_;
  Fate fate_ = Fate::kLive;
  Cast::Phase phase_ = Cast::Phase::kWorking;
  Instant next_act_;
  const Window* window_to_close_ = nullptr;

  MutableBytes free_private_;
  MutableBytes free_in_region_;
  std::vector<Window*> windows_;  // Closed ones too: their keys are still about.
  std::vector<Opened> revocable_;
  std::vector<uint64_t> unfinished_;
  std::vector<uint64_t> failed_writes_;  // Those that are to be made good.
};

}  // namespace weft::simulation
