// Makes atomics happen exactly once. For each endpoint that sends them here, it keeps the next
// serial and the results that may be asked for again. dataplane/formats/atomics.h has the rules.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "dataplane/base/ip_port.h"
#include "dataplane/base/random.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/atomics.h"

namespace weft::gateway {

class AtomicSessions {
 public:
  struct Sender {
    bool operator<(const Sender& other) const {
      return std::tie(gateway, endpoint, shard) <
             std::tie(other.gateway, other.endpoint, other.shard);
    }

    IpPort gateway;
    EndpointId endpoint = 0;
    ShardNumber shard = 0;  // The number at this end of its route, which has serials of its own.
  };
  struct Outcome {
    ErrorCode error = ErrorCode::kOk;
    std::string values;  // What the target held before, if the atomic fetched and succeeded.
  };
  struct SenderSession {
    uint64_t next() const { return settled + outcomes.size(); }

    Sender sender;
    uint64_t id = 0;
    uint64_t settled = 0;
    std::deque<Outcome> outcomes;  // One for each serial from `settled` on.
  };
  // When a fabric exceeds either limit, it loses the sessions that have been idle longest.
  struct Limits {
    size_t sessions = 65536;
    size_t value_bytes = 64 * kMiB;
  };

  explicit AtomicSessions(Limits limits) : limits_(limits) {}

  // The sender's session, which is made if it has none. It lasts until the next call that is not
  // Settle or Record.
  SenderSession& Use(FabricId fabric, const Sender& sender);
  // Skips the serials below `settled`, and forgets their outcomes.
  void Settle(FabricId fabric, SenderSession& session, uint64_t settled);
  // Keeps the outcome of session.next().
  const Outcome& Record(FabricId fabric, SenderSession& session, Outcome outcome);

  void Forget(FabricId fabric, const IpPort& gateway, EndpointId endpoint);
  void ForgetFabric(FabricId fabric) { fabrics_.erase(fabric); }
  std::vector<EndpointId> EndpointsOf(FabricId fabric, const RouteAddress& route) const;
  size_t size() const;

  // Returns an empty string if there are no sessions.
  std::string Save() const;
  // Replaces all with those that `saved` holds and `keep` accepts. An error changes nothing.
  Status Restore(std::string_view saved, const std::function<bool(FabricId, const Sender&)>& keep);

 private:
  struct Fabric {
    std::list<SenderSession> sessions;  // The one that has been idle longest comes first.
    std::map<Sender, std::list<SenderSession>::iterator> by_sender;
    size_t value_bytes = 0;
  };

  static void Erase(Fabric& fabric, std::list<SenderSession>::iterator session);
  // Brings the fabric within its limits, but spares the session that was used last.
  void Trim(Fabric& fabric) const;
  // Takes one session off the front of `bytes`. False if it is malformed.
  bool RestoreOne(ConstBytes& bytes, const std::function<bool(FabricId, const Sender&)>& keep);

  Limits limits_;
  RandomIds random_;
  std::map<FabricId, Fabric> fabrics_;
};

}  // namespace weft::gateway
