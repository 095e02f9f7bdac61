// What makes atomics happen exactly once: for each endpoint that sends them here, the next serial
// and the results that it may ask for again. dataplane/formats/atomics.h has the rules.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/ip_port.h"
#include "dataplane/base/random.h"
#include "dataplane/formats/atomics.h"

namespace weft::gateway {

class AtomicSessions {
 public:
  struct Sender {
    bool operator<(const Sender& other) const {
      return gateway == other.gateway ? endpoint < other.endpoint : gateway < other.gateway;
    }

    IpPort gateway;
    EndpointId endpoint = 0;
  };
  struct Outcome {
    ErrorCode error = ErrorCode::kOk;
    std::string values;  // The earlier ones, if it fetched and succeeded.
  };
  struct Session {
    uint64_t next() const { return settled + outcomes.size(); }

    Sender sender;
    uint64_t id = 0;
    uint64_t settled = 0;
    std::deque<Outcome> outcomes;  // Of the serials from `settled` on.
  };
  // Of each fabric. Past either, its longest idle sessions go.
  struct Limits {
    size_t sessions = 65536;
    size_t value_bytes = 64 * kMiB;
  };

  explicit AtomicSessions(Limits limits) : limits_(limits) {}

  // The sender's session, which is made if it has none. It lasts until the next call that is not
  // Settle or Record.
  Session& Use(FabricId fabric, const Sender& sender);
  // Skips the serials below `settled`, and forgets their outcomes.
  void Settle(FabricId fabric, Session& session, uint64_t settled);
  // Keeps the outcome of session.next().
  const Outcome& Record(FabricId fabric, Session& session, Outcome outcome);

  void Forget(FabricId fabric, const Sender& sender);
  void ForgetFabric(FabricId fabric) { fabrics_.erase(fabric); }
  std::vector<EndpointId> EndpointsOf(FabricId fabric, const IpPort& gateway) const;
  size_t size() const;

  // Empty if there are none.
  std::string Save() const;
  // Replaces all with those that `saved` holds and `keep` accepts. An error changes nothing.
  Status Restore(std::string_view saved, const std::function<bool(FabricId, const Sender&)>& keep);

 private:
  struct Fabric {
    std::list<Session> sessions;  // The longest idle first.
    std::map<Sender, std::list<Session>::iterator> by_sender;
    size_t value_bytes = 0;
  };

  static void Erase(Fabric& fabric, std::list<Session>::iterator session);
  // Spares the session that was used last.
  void Trim(Fabric& fabric) const;
  // Takes one off the front of `bytes`. False if it is malformed.
  bool RestoreOne(ConstBytes& bytes, const std::function<bool(FabricId, const Sender&)>& keep);

  Limits limits_;
  RandomIds random_;
  std::map<FabricId, Fabric> fabrics_;
};

}  // namespace weft::gateway
