#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "service/attach/attachments.h"
#include "service/attach/endpoints.h"
#include "service/attach/names.h"
#include "service/attach/session.h"
#include "service/attach/worker_pool.h"

namespace weft::attach {

// Checks each packet and runs it on a worker. Each kind of slow work has workers of its own, so
// that it delays neither the other kinds nor the quick requests.
class Dispatcher {
 public:
  Dispatcher(ResourceManager& resources, Attachments& attachments, Endpoints& endpoints,
             Names& names)
      : resources_(resources), attachments_(attachments), endpoints_(endpoints), names_(names) {}

  // These return at once. Even closing a client's descriptor can block, so a worker does that too.
  void OnPacket(std::shared_ptr<Session> session, Packet packet, Holding place);
  void OnHangUp(std::shared_ptr<Session> session);
  void CheckReservations();

  // Returns once no resource changes any more. Calls to other gateways may still be running.
  void Stop();

 private:
  using SharedRequest = std::shared_ptr<Request>;
  using Action = std::function<Status()>;
  // Who lets the connection read its next request.
  enum class Turn : uint8_t { kFinished, kHandedOver };

  Turn Handle(const SharedRequest& request, const std::string& bytes);
  Result<Turn> Route(const SharedRequest& request, Decoder& fields);
  Turn RunSlowly(WorkerPool& pool, const SharedRequest& request, Action action);
  Status OutlastDeadHolders(FabricId fabric, const Action& action, Status status, uint64_t ended);
  Status AddRegion(const Request& request, const CreateRegion& create);

  ResourceManager& resources_;
  Attachments& attachments_;
  Endpoints& endpoints_;
  Names& names_;
  std::atomic<bool> stopping_ = false;
  std::atomic_flag checking_reservations_;
  WorkerPool remote_workers_{"weft-resolve", 128};
  WorkerPool reclaim_workers_{"weft-reclaim", 8};
  WorkerPool slow_workers_{"weft-register", 32};
  WorkerPool quick_workers_{"weft-request", 8};
};

}  // namespace weft::attach
