#include "service/rpc/gateway_service.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "service/doctor/doctor.h"
#include "service/peering/peering.h"
#include "service/resources/errors.h"
#include "service/resources/provisioner.h"
#include "service/rpc/node_report.h"
#include "service/rpc/transfer_runner.h"
#include "service/text/host_port.h"
#include "weft/v1/gateway.grpc.pb.h"

namespace weft::rpc {
namespace {

using google::protobuf::Empty;
using resources::BadField;
using resources::Change;
using resources::Kind;
using resources::Resource;
using Context = grpc::ServerContext;

// gRPC's blocking interface cannot wake a handler when its caller leaves.
constexpr Duration kCancellationCheckInterval = std::chrono::milliseconds(200);
constexpr Duration kPingTimeout = std::chrono::seconds(5);
constexpr Duration kDiagnoseTimeout = std::chrono::seconds(8);

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), resources::MessageOf(status)};
}

absl::Status CallerLeft() { return absl::CancelledError("the call was cancelled"); }

// Giving up a little before the caller does lets it hear why.
Duration TimeFor(const Context& context, Duration most) {
  const Duration left = context.deadline() - std::chrono::system_clock::now();
  return std::min(most, left - left / 10);
}

template <typename Message>
grpc::Status Answer(absl::StatusOr<Resource> result, Message* reply) {
  if (!result.ok()) return ToGrpc(result.status());
  *reply = std::get<Message>(*std::move(result));
  return grpc::Status::OK;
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
CreateRequest ToCreate(const Request& request, const std::string& id, Resource resource) {
  return {ParentOf(request), id, std::move(resource), request.request_id(),
          request.validate_only()};
}

class GatewayService final : public v1::GatewayService::Service {
 public:
  GatewayService(Provisioner& provisioner, TransferRunner& transfers, const NodeReport& node,
                 const Doctor& doctor, Peering& peering)
      : provisioner_(provisioner),
        transfers_(transfers),
        node_(node),
        doctor_(doctor),
        peering_(peering) {}

  grpc::Status CreateFabric(Context*, const v1::CreateFabricRequest* request,
                            v1::Fabric* reply) override {
    return Create(ToCreate(*request, request->fabric_id(), request->fabric()), reply);
  }
  grpc::Status GetFabric(Context*, const v1::GetFabricRequest* request,
                         v1::Fabric* reply) override {
    return Answer(provisioner_.Get(Kind::kFabric, request->name()), reply);
  }
  grpc::Status ListFabrics(Context*, const v1::ListFabricsRequest* request,
                           v1::ListFabricsResponse* reply) override {
    return List(Kind::kFabric, *request, *reply, *reply->mutable_fabrics());
  }
  grpc::Status UpdateFabric(Context*, const v1::UpdateFabricRequest* request,
                            v1::Fabric* reply) override {
    return Update(*request, request->fabric(), reply);
  }
  grpc::Status DeleteFabric(Context*, const v1::DeleteFabricRequest* request, Empty*) override {
    return Delete(Kind::kFabric, *request);
  }
  grpc::Status WatchFabrics(Context* context, const v1::WatchFabricsRequest* request,
                            grpc::ServerWriter<v1::WatchFabricsResponse>* stream) override {
    return ToGrpc(Watch(Kind::kFabric, *context, *request, *stream,
                        &v1::WatchFabricsResponse::mutable_fabric));
  }

  grpc::Status CreateDomain(Context*, const v1::CreateDomainRequest* request,
                            v1::Domain* reply) override {
    return Create(ToCreate(*request, request->domain_id(), request->domain()), reply);
  }
  grpc::Status GetDomain(Context*, const v1::GetDomainRequest* request,
                         v1::Domain* reply) override {
    return Answer(provisioner_.Get(Kind::kDomain, request->name()), reply);
  }
  grpc::Status ListDomains(Context*, const v1::ListDomainsRequest* request,
                           v1::ListDomainsResponse* reply) override {
    return List(Kind::kDomain, *request, *reply, *reply->mutable_domains());
  }
  grpc::Status UpdateDomain(Context*, const v1::UpdateDomainRequest* request,
                            v1::Domain* reply) override {
    return Update(*request, request->domain(), reply);
  }
  grpc::Status DeleteDomain(Context*, const v1::DeleteDomainRequest* request, Empty*) override {
    return Delete(Kind::kDomain, *request);
  }
  grpc::Status WatchDomains(Context* context, const v1::WatchDomainsRequest* request,
                            grpc::ServerWriter<v1::WatchDomainsResponse>* stream) override {
    return ToGrpc(Watch(Kind::kDomain, *context, *request, *stream,
                        &v1::WatchDomainsResponse::mutable_domain));
  }

  grpc::Status CreateEndpoint(Context*, const v1::CreateEndpointRequest* request,
                              v1::Endpoint* reply) override {
    return Create(ToCreate(*request, request->endpoint_id(), request->endpoint()), reply);
  }
  grpc::Status GetEndpoint(Context*, const v1::GetEndpointRequest* request,
                           v1::Endpoint* reply) override {
    return Answer(provisioner_.Get(Kind::kEndpoint, request->name()), reply);
  }
  grpc::Status ListEndpoints(Context*, const v1::ListEndpointsRequest* request,
                             v1::ListEndpointsResponse* reply) override {
    return List(Kind::kEndpoint, *request, *reply, *reply->mutable_endpoints());
  }
  grpc::Status UpdateEndpoint(Context*, const v1::UpdateEndpointRequest* request,
                              v1::Endpoint* reply) override {
    return Update(*request, request->endpoint(), reply);
  }
  grpc::Status DeleteEndpoint(Context*, const v1::DeleteEndpointRequest* request, Empty*) override {
    return Delete(Kind::kEndpoint, *request);
  }
  grpc::Status WatchEndpoints(Context* context, const v1::WatchEndpointsRequest* request,
                              grpc::ServerWriter<v1::WatchEndpointsResponse>* stream) override {
    return ToGrpc(Watch(Kind::kEndpoint, *context, *request, *stream,
                        &v1::WatchEndpointsResponse::mutable_endpoint));
  }

  grpc::Status CreateRegion(Context*, const v1::CreateRegionRequest* request,
                            v1::Region* reply) override {
    return Create(ToCreate(*request, request->region_id(), request->region()), reply);
  }
  grpc::Status GetRegion(Context*, const v1::GetRegionRequest* request,
                         v1::Region* reply) override {
    return Answer(provisioner_.Get(Kind::kRegion, request->name()), reply);
  }
  grpc::Status ListRegions(Context*, const v1::ListRegionsRequest* request,
                           v1::ListRegionsResponse* reply) override {
    return List(Kind::kRegion, *request, *reply, *reply->mutable_regions());
  }
  grpc::Status UpdateRegion(Context*, const v1::UpdateRegionRequest* request,
                            v1::Region* reply) override {
    return Update(*request, request->region(), reply);
  }
  grpc::Status DeleteRegion(Context*, const v1::DeleteRegionRequest* request, Empty*) override {
    return Delete(Kind::kRegion, *request);
  }
  grpc::Status WatchRegions(Context* context, const v1::WatchRegionsRequest* request,
                            grpc::ServerWriter<v1::WatchRegionsResponse>* stream) override {
    return ToGrpc(Watch(Kind::kRegion, *context, *request, *stream,
                        &v1::WatchRegionsResponse::mutable_region));
  }

  grpc::Status CreateTransfer(Context*, const v1::CreateTransferRequest* request,
                              v1::Transfer* reply) override {
    return Answer(
        transfers_.Create(ToCreate(*request, request->transfer_id(), request->transfer())), reply);
  }
  grpc::Status GetTransfer(Context*, const v1::GetTransferRequest* request,
                           v1::Transfer* reply) override {
    return Answer(provisioner_.Get(Kind::kTransfer, request->name()), reply);
  }
  grpc::Status ListTransfers(Context*, const v1::ListTransfersRequest* request,
                             v1::ListTransfersResponse* reply) override {
    return List(Kind::kTransfer, *request, *reply, *reply->mutable_transfers());
  }
  grpc::Status UpdateTransfer(Context*, const v1::UpdateTransferRequest* request,
                              v1::Transfer* reply) override {
    return Update(*request, request->transfer(), reply);
  }
  grpc::Status DeleteTransfer(Context*, const v1::DeleteTransferRequest* request, Empty*) override {
    grpc::Status status = Delete(Kind::kTransfer, *request);
    if (status.ok() && !request->validate_only()) transfers_.Cancel(request->name());
    return status;
  }
  grpc::Status WatchTransfers(Context* context, const v1::WatchTransfersRequest* request,
                              grpc::ServerWriter<v1::WatchTransfersResponse>* stream) override {
    return ToGrpc(Watch(Kind::kTransfer, *context, *request, *stream,
                        &v1::WatchTransfersResponse::mutable_transfer));
  }

  grpc::Status ReadRegion(Context*, const v1::ReadRegionRequest* request,
                          grpc::ServerWriter<v1::ReadRegionResponse>* stream) override {
    return ToGrpc(SendBytes(*request, *stream));
  }
  grpc::Status WriteRegion(Context* context, grpc::ServerReader<v1::WriteRegionRequest>* stream,
                           v1::Region* reply) override {
    return ToGrpc(ReceiveBytes(*context, *stream, *reply));
  }
  grpc::Status CancelTransfer(Context*, const v1::CancelTransferRequest* request,
                              v1::Transfer* reply) override {
    transfers_.Cancel(request->name());
    return Answer(provisioner_.Get(Kind::kTransfer, request->name()), reply);
  }

  grpc::Status GetNode(Context*, const v1::GetNodeRequest*, v1::Node* reply) override {
    *reply = node_.DescribeNode();
    return grpc::Status::OK;
  }
  grpc::Status Ping(Context* context, const v1::PingRequest* request,
                    v1::PingResponse* reply) override {
    return ToGrpc(PingPeer(*context, *request, *reply));
  }
  grpc::Status Diagnose(Context* context, const v1::DiagnoseRequest* request,
                        v1::DiagnoseResponse* reply) override {
    return ToGrpc(RunChecks(*context, *request, *reply));
  }
  grpc::Status ListEndpointStats(Context*, const v1::ListEndpointStatsRequest* request,
                                 v1::ListEndpointStatsResponse* reply) override {
    absl::StatusOr<v1::ListEndpointStatsResponse> stats = node_.ListEndpointStats(*request);
    if (!stats.ok()) return ToGrpc(stats.status());
    *reply = *std::move(stats);
    return grpc::Status::OK;
  }

 private:
  template <typename Message>
  grpc::Status Create(const CreateRequest& request, Message* reply) {
    const absl::StatusOr<Created> created = provisioner_.Create(request);
    return created.ok() ? Answer(created->resource, reply) : ToGrpc(created.status());
  }

  template <typename Request, typename Response, typename Message>
  grpc::Status List(Kind kind, const Request& request, Response& reply,
                    google::protobuf::RepeatedPtrField<Message>& items) {
    absl::StatusOr<Page> page = provisioner_.List(
        {kind, ParentOf(request), request.filter(), request.page_size(), request.page_token()});
    if (!page.ok()) return ToGrpc(page.status());
    for (Resource& each : page->resources) *items.Add() = std::get<Message>(std::move(each));
    reply.set_next_page_token(page->next_page_token);
    return grpc::Status::OK;
  }

  template <typename Request, typename Message>
  grpc::Status Update(const Request& request, const Message& wanted, Message* reply) {
    return Answer(provisioner_.Update(wanted, request.update_mask(), request.validate_only()),
                  reply);
  }

  template <typename Request>
  grpc::Status Delete(Kind kind, const Request& request) {
    return ToGrpc(provisioner_.Delete({kind, request.name(), request.force(), request.etag(),
                                       request.allow_missing(), request.validate_only()}));
  }

  template <typename Request, typename Response, typename Message>
  absl::Status Watch(Kind kind, Context& context, const Request& request,
                     grpc::ServerWriter<Response>& stream, Message* (Response::*resource_field)()) {
    WEFT_ASSIGN_OR_RETURN(const auto watch,
                          provisioner_.Watch(kind, request.name(), request.filter()));
    while (!context.IsCancelled()) {
      WEFT_ASSIGN_OR_RETURN(const auto change, watch->Next(kCancellationCheckInterval));
      if (!change) continue;
      Response response;
      response.set_type(ToProto(change->type));
      if (change->resource != nullptr)
        *(response.*resource_field)() = std::get<Message>(*change->resource);
      if (!stream.Write(response)) break;
    }
    return CallerLeft();
  }

  absl::Status SendBytes(const v1::ReadRegionRequest& request,
                         grpc::ServerWriter<v1::ReadRegionResponse>& stream) {
    WEFT_ASSIGN_OR_RETURN(resources::RegionReader reader,
                          provisioner_.ReadRegion(request.name(), request.offset(),
                                                  request.length(), request.allow_incomplete()));
    v1::ReadRegionResponse response;
    *response.mutable_region() = reader.region();
    do {
      WEFT_RETURN_IF_ERROR(reader.Next(*response.mutable_data()));
      if (!stream.Write(response)) return CallerLeft();
      response.clear_region();
    } while (!reader.done());
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<resources::RegionWriter>> OpenWriter(
      const v1::WriteRegionRequest& first) {
    if (first.has_name()) return provisioner_.WriteRegion(first.name(), first.offset());
    if (!first.has_create()) return BadField("target", "set create or name in the first message");
    if (first.offset() != 0) return BadField("offset", "a new region is written from its start");
    const v1::CreateRegionRequest& create = first.create();
    return provisioner_.WriteNewRegion(ToCreate(create, create.region_id(), create.region()));
  }

  absl::Status ReceiveBytes(Context& context, grpc::ServerReader<v1::WriteRegionRequest>& stream,
                            v1::Region& reply) {
    std::unique_ptr<resources::RegionWriter> writer;
    for (v1::WriteRegionRequest request; stream.Read(&request);) {
      if (writer == nullptr) {
        WEFT_ASSIGN_OR_RETURN(writer, OpenWriter(request));
      } else if (request.has_name() || request.has_create() || request.offset() != 0) {
        return BadField("target", "set create, name and offset in the first message only");
      }
      WEFT_RETURN_IF_ERROR(writer->Append(request.data()));
      if (request.finish()) {
        WEFT_ASSIGN_OR_RETURN(reply, writer->Finish());
        return absl::OkStatus();
      }
    }
    if (context.IsCancelled()) return CallerLeft();
    return BadField("finish", "the stream ended without it: set it in the last message");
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
    const std::string fabric = request.fabric().empty() ? "fabrics/default" : request.fabric();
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

  absl::Status RunChecks(Context& context, const v1::DiagnoseRequest& request,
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
    return doctor_.Diagnose(peer, fabric, TimeFor(context, kDiagnoseTimeout), reply);
  }

  Provisioner& provisioner_;
  TransferRunner& transfers_;
  const NodeReport& node_;
  const Doctor& doctor_;
  Peering& peering_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGatewayService(Provisioner& provisioner,
                                                  TransferRunner& transfers, const NodeReport& node,
                                                  const Doctor& doctor, Peering& peering) {
  return std::make_unique<GatewayService>(provisioner, transfers, node, doctor, peering);
}

}  // namespace weft::rpc
