#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "dataplane/base/job_group.h"
#include "service/attach/attachments.h"
#include "service/attach/client.h"
#include "service/attach/endpoints.h"
#include "service/attach/names.h"
#include "service/resources/programs/program_attachments.h"
#include "service/resources/programs/program_regions.h"
#include "service/resources/programs/region_drafts.h"

namespace weft::attach {

// Checks each packet, and runs it on the executor as a job of the program's fabric.
class RequestDispatcher {
 public:
  RequestDispatcher(resources::ProgramAttachments& programs, resources::ProgramRegions& regions,
                    resources::RegionDrafts& drafts, Attachments& attachments, Endpoints& endpoints,
                    Names& names)
      : programs_(programs),
        regions_(regions),
        drafts_(drafts),
        attachments_(attachments),
        endpoints_(endpoints),
        names_(names) {}

  // These return at once. Even closing a client's descriptor can block, so a job does that too.
  void OnPacket(std::shared_ptr<Client> client, Packet packet, Holding place);
  void OnHangUp(std::shared_ptr<Client> client);
  void CheckReservations();

  // Returns once no resource changes any more. Calls to other gateways may still be running.
  void Stop();

 private:
  // This bounds each fabric's running jobs in each group. Further ones wait behind that fabric
  // alone.
  static constexpr size_t kMaxSlowRequestsOfFabric = 128;

  using SharedRequest = std::shared_ptr<ClientRequest>;
  using Action = std::function<Status()>;
  // Says whether the request is finished, or has passed to a job that lets the socket proceed.
  enum class Turn : uint8_t { kFinished, kHandedOver };

  Turn Handle(const SharedRequest& request, const std::string& bytes);
  Result<Turn> Route(const SharedRequest& request, Decoder& fields);
  // Runs `action` as a job while the client goes on to its next requests.
  Turn RunSlowly(JobGroup& group, JobKind kind, const SharedRequest& request, Action action);
  Status OutlastDeadHolders(FabricId fabric, const Action& action, Status status, uint64_t ended);
  Status AddRegion(const ClientRequest& request, const CreateRegion& create);

  resources::ProgramAttachments& programs_;
  resources::ProgramRegions& regions_;
  resources::RegionDrafts& drafts_;
  Attachments& attachments_;
  Endpoints& endpoints_;
  Names& names_;
  std::atomic<bool> stopping_ = false;
  std::atomic_flag checking_reservations_;
  JobGroup look_ups_{kMaxSlowRequestsOfFabric};
  JobGroup region_closings_{kMaxSlowRequestsOfFabric};
  JobGroup jobs_{kMaxSlowRequestsOfFabric};
};

}  // namespace weft::attach
