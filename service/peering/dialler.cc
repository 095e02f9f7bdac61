#include "service/peering/dialler.h"

#include <pthread.h>

#include "dataplane/base/check.h"
#include "dataplane/poller/poller.h"
#include "service/peering/offers.h"
#include "service/peering/proven_call.h"
#include "service/resources/resource_manager.h"

namespace weft::peering {
namespace {

// Ample for a busy peer. After a lost SYN, a new attempt is quicker than TCP's back-off.
constexpr Duration kDialTimeout = std::chrono::seconds(2);

}  // namespace

struct Dialler::Dial {
  FabricId fabric = 0;
  IpPort peer;
  HandshakeOffer offer;
  TransportOffers transports;
  std::shared_ptr<Stub> stub;
  ProvenCall call;
  v1::HandshakeResponse response;
  grpc::Status status;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::HandshakeResponse>> reader;
};

Dialler::Dialler(Poller& poller, ResourceManager& resources, GatewayIdentity self,
                 const PeerPolicy& policy)
    : poller_(poller),
      resources_(resources),
      self_(std::move(self)),
      policy_(policy),
      thread_([this] { Run(); }) {
  poller_.OnDialNeeded([this](FabricId fabric, const IpPort& peer) {
    if (const absl::Status status = Begin(fabric, peer); !status.ok()) Fail(fabric, peer, status);
  });
}

Dialler::~Dialler() { Stop(); }

void Dialler::Stop() {
  std::call_once(stopped_, [this] {
    poller_.OnDialNeeded(nullptr);
    {
      const std::lock_guard lock(mutex_);
      for (const auto& [tag, dial] : dials_) dial->call.context().TryCancel();
    }
    completions_.Shutdown();
    thread_.join();
  });
}

absl::Status Dialler::Begin(FabricId fabric, const IpPort& peer) {
  // A program may have made the address up. The poller sends nothing to it without a handshake.
  WEFT_RETURN_IF_ERROR(policy_.CheckAddress(peer));
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, resources_.FindFabric(fabric));
  WEFT_RETURN_IF_ERROR(CheckHasSecret(info.name, info.secret));
  const Result<TransportOffers> transports = poller_.OfferTransports(fabric);
  if (!transports.ok()) return absl::UnavailableError(std::string(transports.status().message()));
  const Result<HandshakeOffer> offer = poller_.OfferHandshake(fabric, peer);
  if (!offer.ok()) return absl::UnavailableError(std::string(offer.status().message()));

  v1::HandshakeRequest request;
  request.set_fabric(info.name);
  request.mutable_identity()->set_gateway_id(self_.id);
  request.mutable_identity()->set_address(self_.address.ToString());
  request.set_connection_id(offer->dialler);
  request.set_oldest_version(kOldestWireVersion);
  request.set_newest_version(kWireVersion);
  request.set_callee_address(peer.ToString());
  request.set_callee_connection_id(offer->callee);
  *request.mutable_offer() = ToProto(*transports);
  *request.mutable_seal() = ToProto(offer->seal);

  // A ProvenCall cannot move, so the Dial is built in place.
  std::unique_ptr<Dial> dial(new Dial{.fabric = fabric,
                                      .peer = peer,
                                      .offer = *offer,
                                      .transports = *transports,
                                      .stub = NewStub(policy_, TargetOf(peer)),
                                      .call = ProvenCall(info.secret, request, kDialTimeout)});
  void* const tag = dial.get();
  const std::lock_guard lock(mutex_);
  dial->reader = dial->stub->AsyncHandshake(&dial->call.context(), request, &completions_);
  dial->reader->Finish(&dial->response, &dial->status, tag);
  dials_[tag] = std::move(dial);
  return absl::OkStatus();
}

void Dialler::Run() {
  pthread_setname_np(pthread_self(), "weft-dialler");
  void* tag = nullptr;
  bool ok = false;
  while (completions_.Next(&tag, &ok)) {
    std::unique_lock lock(mutex_);
    const std::unique_ptr<Dial> dial = std::move(dials_.extract(tag).mapped());
    lock.unlock();
    Finish(*dial);
  }
}

void Dialler::Finish(Dial& dial) {
  absl::Status status = dial.call.Verdict(dial.status, dial.response);
  const uint32_t version = dial.response.version();
  if (status.ok() && (version < kOldestWireVersion || version > kWireVersion)) {
    status = absl::FailedPreconditionError(
        absl::StrCat("it chose wire version ", version, ", which was not offered"));
  }
  if (!status.ok()) return Fail(dial.fabric, dial.peer, status);
  const absl::StatusOr<SealOffer> seal = FromProto(dial.response.seal(), dial.offer.seal.wanted);
  if (!seal.ok()) return Fail(dial.fabric, dial.peer, seal.status());
  const Result<PreparedPaths> paths =
      poller_.PreparePaths(dial.fabric, dial.peer, dial.transports, OfferIn(dial.response));
  if (!paths.ok())
    return poller_.FailDial(dial.fabric, dial.peer, paths.status(), /*refused=*/true);
  poller_.FinishHandshake(dial.fabric, dial.peer, dial.offer,
                          {.callee = dial.response.connection_id(), .seal = *seal},
                          static_cast<uint8_t>(version), *paths);
}

void Dialler::Fail(FabricId fabric, const IpPort& peer, const absl::Status& cause) {
  ErrorCode code = ErrorCode::kPeerUnreachable;
  if (absl::IsPermissionDenied(cause)) code = ErrorCode::kPermissionDenied;
  if (absl::IsFailedPrecondition(cause)) code = ErrorCode::kProtocolError;
  poller_.FailDial(fabric, peer, {code, absl::StrCat(cause.message())},
                   /*refused=*/code != ErrorCode::kPeerUnreachable);
}

}  // namespace weft::peering
