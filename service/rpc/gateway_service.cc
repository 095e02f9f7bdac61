#include "service/rpc/gateway_service.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "service/calls/job_service.h"
#include "service/doctor/doctor.h"
#include "service/peering/peering.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/resources/regions/region_streams.h"
#include "service/rpc/node_report.h"
#include "service/rpc/permissions.h"
#include "service/text/host_port.h"
#include "service/transfers/transfer_runner.h"
#include "weft/v1/gateway.pb.h"

namespace weft::rpc {
namespace {

using google::protobuf::Empty;
using resources::BadField;
using resources::Change;
using resources::Kind;
using resources::KindOf;
using resources::Resource;
using security::Right;
using security::User;
using transfers::TransferRunner;
using Context = grpc::ServerContext;

// A quiet watch notices within this time that its caller has left, or has lost its role.
constexpr Duration kCancellationCheckInterval = std::chrono::milliseconds(200);
constexpr Duration kPingTimeout = std::chrono::seconds(5);
constexpr Duration kDiagnoseTimeout = std::chrono::seconds(8);

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), resources::MessageOf(status)};
}

absl::Status CallerLeft() { return absl::CancelledError("the call was cancelled"); }

absl::Status Unfinished(const Context& context) {
  if (context.IsCancelled()) return CallerLeft();
  return BadField("finish", "the stream ended without it: set it in the last message");
}

std::string FabricOrDefault(const std::string& fabric) {
  return fabric.empty() ? "fabrics/default" : fabric;
}

// Giving up a little before the caller does lets it hear why.
Duration TimeFor(const Context& context, Duration most) {
  const Duration left = context.deadline() - std::chrono::system_clock::now();
  return std::min(most, left - left / 10);
}

template <typename Message>
absl::Status Answer(absl::StatusOr<Resource> result, Message* reply) {
  if (!result.ok()) return result.status();
  *reply = std::get<Message>(*std::move(result));
  return absl::OkStatus();
}

v1::ChangeType ToProto(Change::Type type) {
  switch (type) {
    case Change::Type::kExisting:
      return v1::CHANGE_TYPE_EXISTING;
    case Change::Type::kSynced:
      return v1::CHANGE_TYPE_SYNCED;
    case Change::Type::kCreated:
      return v1::CHANGE_TYPE_CREATED;
    case Change::Type::kUpdated:
      return v1::CHANGE_TYPE_UPDATED;
    case Change::Type::kDeleted:
      return v1::CHANGE_TYPE_DELETED;
  }
  return v1::CHANGE_TYPE_UNSPECIFIED;
}

template <typename Request>
std::string ParentOf(const Request& request) {
  if constexpr (requires { request.parent(); }) return request.parent();
  return "";
}

template <typename Request>
resources::CreateRequest ToCreate(const Request& request, const std::string& id,
                                  Resource resource) {
  return {ParentOf(request), id, std::move(resource), request.request_id(),
          request.validate_only()};
}

class GatewayService final : public calls::JobService {
 public:
  GatewayService(Gatekeeper& gatekeeper, resources::Provisioner& provisioner,
                 resources::RegionStreams& streams, TransferRunner& transfers,
                 const NodeReport& node_report, const Doctor& doctor, Peering& peering)
      : JobService("weft.v1.GatewayService"),
        gatekeeper_(gatekeeper),
        provisioner_(provisioner),
        streams_(streams),
        transfers_(transfers),
        node_report_(node_report),
        doctor_(doctor),
        peering_(peering) {
    using Self = GatewayService;
    Handle(&Self::CreateFabric, &Self::GetFabric, &Self::ListFabrics, &Self::UpdateFabric,
           &Self::DeleteFabric, &Self::WatchFabrics, &Self::CreateDomain, &Self::GetDomain,
           &Self::ListDomains, &Self::UpdateDomain, &Self::DeleteDomain, &Self::WatchDomains,
           &Self::DetachPrograms, &Self::CreateEndpoint, &Self::GetEndpoint, &Self::ListEndpoints,
           &Self::UpdateEndpoint, &Self::DeleteEndpoint, &Self::WatchEndpoints, &Self::CreateRegion,
           &Self::GetRegion, &Self::ListRegions, &Self::UpdateRegion, &Self::DeleteRegion,
           &Self::WatchRegions, &Self::CreateTransfer, &Self::GetTransfer, &Self::ListTransfers,
           &Self::UpdateTransfer, &Self::DeleteTransfer, &Self::WatchTransfers, &Self::ReadRegion,
           &Self::WriteRegion, &Self::ResetRegion, &Self::CancelTransfer, &Self::GetNode,
           &Self::Ping, &Self::Diagnose, &Self::ListEndpointStats);
  }

  grpc::Status CreateFabric(Context* context, const v1::CreateFabricRequest* request,
                            v1::Fabric* reply) {
    return Create(*context, ToCreate(*request, request->fabric_id(), request->fabric()), reply);
  }
  grpc::Status GetFabric(Context* context, const v1::GetFabricRequest* request, v1::Fabric* reply) {
    return Get(*context, Kind::kFabric, request->name(), reply);
  }
  grpc::Status ListFabrics(Context* context, const v1::ListFabricsRequest* request,
                           v1::ListFabricsResponse* reply) {
    return List(*context, Kind::kFabric, *request, *reply, *reply->mutable_fabrics());
  }
  grpc::Status UpdateFabric(Context* context, const v1::UpdateFabricRequest* request,
                            v1::Fabric* reply) {
    return Update(*context, *request, request->fabric(), reply);
  }
  grpc::Status DeleteFabric(Context* context, const v1::DeleteFabricRequest* request, Empty*) {
    return Delete(*context, Kind::kFabric, *request);
  }
  grpc::Status WatchFabrics(Context* context, const v1::WatchFabricsRequest* request,
                            calls::ResponseWriter<v1::WatchFabricsResponse>* stream) {
    return Watch(*context, Kind::kFabric, *request, *stream,
                 &v1::WatchFabricsResponse::mutable_fabric);
  }

  grpc::Status CreateDomain(Context* context, const v1::CreateDomainRequest* request,
                            v1::Domain* reply) {
    return Create(*context, ToCreate(*request, request->domain_id(), request->domain()), reply);
  }
  grpc::Status GetDomain(Context* context, const v1::GetDomainRequest* request, v1::Domain* reply) {
    return Get(*context, Kind::kDomain, request->name(), reply);
  }
  grpc::Status ListDomains(Context* context, const v1::ListDomainsRequest* request,
                           v1::ListDomainsResponse* reply) {
    return List(*context, Kind::kDomain, *request, *reply, *reply->mutable_domains());
  }
  grpc::Status UpdateDomain(Context* context, const v1::UpdateDomainRequest* request,
                            v1::Domain* reply) {
    return Update(*context, *request, request->domain(), reply);
  }
  grpc::Status DeleteDomain(Context* context, const v1::DeleteDomainRequest* request, Empty*) {
    return Delete(*context, Kind::kDomain, *request);
  }
  grpc::Status WatchDomains(Context* context, const v1::WatchDomainsRequest* request,
                            calls::ResponseWriter<v1::WatchDomainsResponse>* stream) {
    return Watch(*context, Kind::kDomain, *request, *stream,
                 &v1::WatchDomainsResponse::mutable_domain);
  }

  grpc::Status DetachPrograms(Context* context, const v1::DetachProgramsRequest* request,
                              v1::DetachProgramsResponse* reply) {
    const Intent intent{Right::kUse, "DetachPrograms", request->name(), /*changes=*/true};
    return Serve(*context, intent, [&](const User&) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const size_t count, provisioner_.DetachPrograms(request->name()));
      reply->set_detached_programs(count);
      return absl::OkStatus();
    });
  }

  grpc::Status CreateEndpoint(Context* context, const v1::CreateEndpointRequest* request,
                              v1::Endpoint* reply) {
    return Create(*context, ToCreate(*request, request->endpoint_id(), request->endpoint()), reply);
  }
  grpc::Status GetEndpoint(Context* context, const v1::GetEndpointRequest* request,
                           v1::Endpoint* reply) {
    return Get(*context, Kind::kEndpoint, request->name(), reply);
  }
  grpc::Status ListEndpoints(Context* context, const v1::ListEndpointsRequest* request,
                             v1::ListEndpointsResponse* reply) {
    return List(*context, Kind::kEndpoint, *request, *reply, *reply->mutable_endpoints());
  }
  grpc::Status UpdateEndpoint(Context* context, const v1::UpdateEndpointRequest* request,
                              v1::Endpoint* reply) {
    return Update(*context, *request, request->endpoint(), reply);
  }
  grpc::Status DeleteEndpoint(Context* context, const v1::DeleteEndpointRequest* request, Empty*) {
    return Delete(*context, Kind::kEndpoint, *request);
  }
  grpc::Status WatchEndpoints(Context* context, const v1::WatchEndpointsRequest* request,
                              calls::ResponseWriter<v1::WatchEndpointsResponse>* stream) {
    return Watch(*context, Kind::kEndpoint, *request, *stream,
                 &v1::WatchEndpointsResponse::mutable_endpoint);
  }

  grpc::Status CreateRegion(Context* context, const v1::CreateRegionRequest* request,
                            v1::Region* reply) {
    return Create(*context, ToCreate(*request, request->region_id(), request->region()), reply);
  }
  grpc::Status GetRegion(Context* context, const v1::GetRegionRequest* request, v1::Region* reply) {
    return Get(*context, Kind::kRegion, request->name(), reply);
  }
  grpc::Status ListRegions(Context* context, const v1::ListRegionsRequest* request,
                           v1::ListRegionsResponse* reply) {
    return List(*context, Kind::kRegion, *request, *reply, *reply->mutable_regions());
  }
  grpc::Status UpdateRegion(Context* context, const v1::UpdateRegionRequest* request,
                            v1::Region* reply) {
    return Update(*context, *request, request->region(), reply);
  }
  grpc::Status DeleteRegion(Context* context, const v1::DeleteRegionRequest* request, Empty*) {
    return Delete(*context, Kind::kRegion, *request);
  }
  grpc::Status WatchRegions(Context* context, const v1::WatchRegionsRequest* request,
                            calls::ResponseWriter<v1::WatchRegionsResponse>* stream) {
    return Watch(*context, Kind::kRegion, *request, *stream,
                 &v1::WatchRegionsResponse::mutable_region);
  }

  grpc::Status CreateTransfer(Context* context, const v1::CreateTransferRequest* request,
                              v1::Transfer* reply) {
    return Create(*context, ToCreate(*request, request->transfer_id(), request->transfer()), reply);
  }
  grpc::Status GetTransfer(Context* context, const v1::GetTransferRequest* request,
                           v1::Transfer* reply) {
    return Get(*context, Kind::kTransfer, request->name(), reply);
  }
  grpc::Status ListTransfers(Context* context, const v1::ListTransfersRequest* request,
                             v1::ListTransfersResponse* reply) {
    return List(*context, Kind::kTransfer, *request, *reply, *reply->mutable_transfers());
  }
  grpc::Status UpdateTransfer(Context* context, const v1::UpdateTransferRequest* request,
                              v1::Transfer* reply) {
    return Update(*context, *request, request->transfer(), reply);
  }
  grpc::Status DeleteTransfer(Context* context, const v1::DeleteTransferRequest* request, Empty*) {
    return Delete(*context, Kind::kTransfer, *request);
  }
  grpc::Status WatchTransfers(Context* context, const v1::WatchTransfersRequest* request,
                              calls::ResponseWriter<v1::WatchTransfersResponse>* stream) {
    return Watch(*context, Kind::kTransfer, *request, *stream,
                 &v1::WatchTransfersResponse::mutable_transfer);
  }

  grpc::Status ReadRegion(Context* context, const v1::ReadRegionRequest* request,
                          calls::ResponseWriter<v1::ReadRegionResponse>* stream) {
    return Serve(*context, {Right::kUse, "ReadRegion", request->name()},
                 [&](const User& user) { return SendBytes(*context, user, *request, *stream); });
  }
  grpc::Status WriteRegion(Context* context, calls::RequestReader<v1::WriteRegionRequest>* stream,
                           v1::Region* reply) {
    // The first message names the region. The wait for it counts against the user's calls too.
    v1::WriteRegionRequest request;
    grpc::Status begun = Serve(*context, {Right::kView, "WriteRegion"}, [&](const User&) {
      return stream->Read(&request) ? absl::OkStatus() : Unfinished(*context);
    });
    if (!begun.ok()) return begun;
    return Serve(*context, IntentToWrite(request), [&](const User& user) {
      return ReceiveBytes(*context, user, request, *stream, *reply);
    });
  }
  grpc::Status ResetRegion(Context* context, const v1::ResetRegionRequest* request,
                           v1::Region* reply) {
    const Intent intent{Right::kUse, "ResetRegion", request->name(), /*changes=*/true,
                        request->force() ? "force" : ""};
    return Serve(*context, intent, [&](const User&) {
      return Answer(provisioner_.ResetRegion(request->name(), request->force()), reply);
    });
  }
  grpc::Status CancelTransfer(Context* context, const v1::CancelTransferRequest* request,
                              v1::Transfer* reply) {
    const Intent intent{Right::kUse, "CancelTransfer", request->name(), /*changes=*/true};
    return Serve(*context, intent, [&](const User&) {
      transfers_.Cancel(request->name());
      return Answer(provisioner_.Get(Kind::kTransfer, request->name()), reply);
    });
  }

  grpc::Status GetNode(Context* context, const v1::GetNodeRequest*, v1::Node* reply) {
    return Serve(*context, {Right::kView, "GetNode"}, [&](const User& user) {
      *reply = node_report_.DescribeNode();
      HideOtherFabrics(user, *reply);
      return absl::OkStatus();
    });
  }
  grpc::Status Ping(Context* context, const v1::PingRequest* request, v1::PingResponse* reply) {
    return Serve(*context, {Right::kUse, "Ping", FabricOrDefault(request->fabric())},
                 [&](const User&) { return PingPeer(*context, *request, *reply); });
  }
  grpc::Status Diagnose(Context* context, const v1::DiagnoseRequest* request,
                        v1::DiagnoseResponse* reply) {
    return Serve(*context, {Right::kUse, "Diagnose", FabricOrDefault(request->fabric())},
                 [&](const User& user) { return RunChecks(*context, user, *request, *reply); });
  }
  grpc::Status ListEndpointStats(Context* context, const v1::ListEndpointStatsRequest* request,
                                 v1::ListEndpointStatsResponse* reply) {
    const Intent intent{Right::kView, "ListEndpointStats", request->parent()};
    return Serve(*context, intent, [&](const User& user) -> absl::Status {
      v1::ListEndpointStatsRequest narrowed = *request;
      narrowed.set_parent(user.Narrow(request->parent()));
      WEFT_ASSIGN_OR_RETURN(*reply, node_report_.ListEndpointStats(narrowed));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(Context& context, const Intent& intent, const Gatekeeper::Work& work) {
    return ToGrpc(gatekeeper_.Run(context, intent, [&](const User& user) -> absl::Status {
      // The access file knows a fabric by its name alone, which may be passing to another tenant.
      if (intent.right != Right::kView && !user.fabric.empty()) {
        WEFT_RETURN_IF_ERROR(provisioner_.CheckNotRemoved(user.fabric));
      }
      return work(user);
    }));
  }

  template <typename Message>
  grpc::Status Create(Context& context, const resources::CreateRequest& request, Message* reply) {
    return Serve(context, IntentToCreate(request), [&](const User&) -> absl::Status {
      if (KindOf(request.resource) == Kind::kTransfer) {
        return Answer(transfers_.Create(request), reply);
      }
      WEFT_ASSIGN_OR_RETURN(const resources::Created created, provisioner_.Create(request));
      return Answer(created.resource, reply);
    });
  }

  template <typename Message>
  grpc::Status Get(Context& context, Kind kind, const std::string& name, Message* reply) {
    return Serve(context, IntentToView("Get", kind, name),
                 [&](const User&) { return Answer(provisioner_.Get(kind, name), reply); });
  }

  template <typename Request, typename Response, typename Message>
  grpc::Status List(Context& context, Kind kind, const Request& request, Response& reply,
                    google::protobuf::RepeatedPtrField<Message>& items) {
    const std::string parent = ParentOf(request);
    return Serve(context, IntentToView("List", kind, parent),
                 [&](const User& user) -> absl::Status {
                   WEFT_ASSIGN_OR_RETURN(
                       resources::Page page,
                       provisioner_.List({kind, parent, request.filter(), request.page_size(),
                                          request.page_token(), user.fabric}));
                   for (Resource& each : page.resources)
                     *items.Add() = std::get<Message>(std::move(each));
                   reply.set_next_page_token(page.next_page_token);
                   return absl::OkStatus();
                 });
  }

  template <typename Request, typename Message>
  grpc::Status Update(Context& context, const Request& request, const Message& message,
                      Message* reply) {
    Resource wanted = message;
    const auto& mask = request.update_mask();
    const Intent intent = IntentToUpdate(wanted, mask, request.validate_only());
    return Serve(context, intent, [&](const User& user) -> absl::Status {
      WEFT_RETURN_IF_ERROR(ConfineUpdate(user, provisioner_, mask, wanted));
      return Answer(provisioner_.Update(wanted, mask, request.validate_only()), reply);
    });
  }

  template <typename Request>
  grpc::Status Delete(Context& context, Kind kind, const Request& request) {
    const resources::DeleteRequest deletion{
        kind,           request.name(),          request.force(),
        request.etag(), request.allow_missing(), request.validate_only()};
    return Serve(context, IntentToDelete(deletion), [&](const User&) -> absl::Status {
      WEFT_RETURN_IF_ERROR(provisioner_.Delete(deletion));
      if (kind == Kind::kTransfer && !deletion.validate_only) transfers_.Cancel(deletion.name);
      return absl::OkStatus();
    });
  }

  template <typename Request, typename Response, typename Message>
  grpc::Status Watch(Context& context, Kind kind, const Request& request,
                     calls::ResponseWriter<Response>& stream,
                     Message* (Response::*resource_field)()) {
    const Intent intent = IntentToView("Watch", kind, request.name());
    return Serve(context, intent, [&](const User& user) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const auto watch, provisioner_.Watch(kind, user.Narrow(request.name()),
                                                                 request.filter()));
      while (!context.IsCancelled()) {
        WEFT_ASSIGN_OR_RETURN(const auto change, watch->Next(kCancellationCheckInterval));
        WEFT_RETURN_IF_ERROR(gatekeeper_.CheckStill(context, user));
        if (!change) continue;
        Response response;
        response.set_type(ToProto(change->type));
        if (change->resource != nullptr)
          *(response.*resource_field)() = std::get<Message>(*change->resource);
        if (!stream.Write(response)) break;
      }
      return CallerLeft();
    });
  }

  absl::Status SendBytes(const Context& context, const User& user,
                         const v1::ReadRegionRequest& request,
                         calls::ResponseWriter<v1::ReadRegionResponse>& stream) {
    WEFT_ASSIGN_OR_RETURN(resources::RegionReader reader,
                          streams_.Read(request.name(), request.offset(), request.length(),
                                        request.allow_incomplete()));
    v1::ReadRegionResponse response;
    *response.mutable_region() = reader.region();
    do {
      WEFT_RETURN_IF_ERROR(gatekeeper_.CheckStill(context, user));
      WEFT_RETURN_IF_ERROR(reader.Next(*response.mutable_data()));
      if (!stream.Write(response)) return CallerLeft();
      response.clear_region();
    } while (!reader.done());
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<resources::RegionWriter>> OpenWriter(
      const v1::WriteRegionRequest& first) {
    if (first.has_name()) return streams_.Write(first.name(), first.offset());
    if (!first.has_create()) return BadField("target", "set create or name in the first message");
    if (first.offset() != 0) return BadField("offset", "a new region is written from its start");
    const v1::CreateRegionRequest& create = first.create();
    return provisioner_.WriteNewRegion(ToCreate(create, create.region_id(), create.region()));
  }

  // `request` holds the first message.
  absl::Status ReceiveBytes(const Context& context, const User& user,
                            v1::WriteRegionRequest& request,
                            calls::RequestReader<v1::WriteRegionRequest>& stream,
                            v1::Region& reply) {
    WEFT_ASSIGN_OR_RETURN(const auto writer, OpenWriter(request));
    while (true) {
      WEFT_RETURN_IF_ERROR(writer->Append(request.data()));
      if (request.finish()) break;
      if (!stream.Read(&request)) return Unfinished(context);
      WEFT_RETURN_IF_ERROR(gatekeeper_.CheckStill(context, user));
      if (request.has_name() || request.has_create() || request.offset() != 0) {
        return BadField("target", "set create, name and offset in the first message only");
      }
    }
    WEFT_ASSIGN_OR_RETURN(reply, writer->Finish());
    return absl::OkStatus();
  }

  static void DescribePath(const PathProbe& path, v1::ProbedPath& out) {
    out.set_transport(std::string(TransportName(path.transport)));
    out.set_device(path.device);
    out.set_expected(path.expected);
    out.set_full_size_bytes(path.full_size_bytes);
    out.mutable_outbound()->set_small(path.outbound.small);
    out.mutable_outbound()->set_full_size(path.outbound.full_size);
    out.mutable_inbound()->set_small(path.inbound.small);
    out.mutable_inbound()->set_full_size(path.inbound.full_size);
    out.set_can_read(path.can_read);
    out.set_problem(path.problem);
  }

  absl::Status PingPeer(Context& context, const v1::PingRequest& request, v1::PingResponse& reply) {
    if (const auto address = text::ParseHostPort(request.address()); !address.ok()) {
      return BadField("address", address.status().message());
    }
    const std::string fabric = FabricOrDefault(request.fabric());
    WEFT_RETURN_IF_ERROR(CheckName("fabric", Kind::kFabric, fabric));
    const Duration timeout = TimeFor(context, kPingTimeout);
    const std::string name = resources::Shorten(fabric).fabric;
    WEFT_ASSIGN_OR_RETURN(const PingResult result,
                          request.probe() ? peering_.Probe(request.address(), name, timeout)
                                          : peering_.Ping(request.address(), name, timeout));
    reply.set_address(result.gateway.ToString());
    for (const PathProbe& path : result.paths) DescribePath(path, *reply.add_paths());
    if (result.reply.transport == Transport::kNone) return absl::OkStatus();
    reply.set_fallback_reason(result.reply.fallback);
    reply.set_transport(std::string(TransportName(result.reply.transport)));
    *reply.mutable_round_trip_time() = resources::ToProto(result.reply.round_trip);
    return absl::OkStatus();
  }

  absl::Status RunChecks(Context& context, const User& user, const v1::DiagnoseRequest& request,
                         v1::DiagnoseResponse& reply) {
    const std::string& peer = request.peer_address();
    if (const auto address = text::ParseHostPort(peer); !peer.empty() && !address.ok()) {
      return BadField("peer_address", address.status().message());
    }
    std::string fabric;
    if (!request.fabric().empty()) {
      WEFT_RETURN_IF_ERROR(CheckName("fabric", Kind::kFabric, request.fabric()));
      fabric = resources::Shorten(request.fabric()).fabric;
    }
    return doctor_.Diagnose(peer, fabric, user.fabric, TimeFor(context, kDiagnoseTimeout), reply);
  }

  Gatekeeper& gatekeeper_;
  resources::Provisioner& provisioner_;
  resources::RegionStreams& streams_;
  TransferRunner& transfers_;
  const NodeReport& node_report_;
  const Doctor& doctor_;
  Peering& peering_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGatewayService(Gatekeeper& gatekeeper,
                                                  resources::Provisioner& provisioner,
                                                  resources::RegionStreams& streams,
                                                  TransferRunner& transfers,
                                                  const NodeReport& node_report,
                                                  const Doctor& doctor, Peering& peering) {
  return std::make_unique<GatewayService>(gatekeeper, provisioner, streams, transfers, node_report,
                                          doctor, peering);
}

}  // namespace weft::rpc
