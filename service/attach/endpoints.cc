#include "service/attach/endpoints.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/formats/uplink_layout.h"
#include "service/resources/model/endpoint_ids.h"

namespace weft::attach {
namespace {

using Mode = OpenEndpoint::Mode;

// A named peer is refused because it could be our own attach socket: holding the client's end of
// that would hide its death.
Status VerifyDoorbell(int fd) {
  int type = 0;
  socklen_t type_size = sizeof type;
  sockaddr_storage peer{};
  socklen_t peer_size = sizeof peer;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 && type == SOCK_SEQPACKET &&
      getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &peer_size) == 0 &&
      peer.ss_family == AF_UNIX && peer_size == sizeof(sa_family_t)) {
    return {};
  }
  return {ErrorCode::kInvalidArgument, "the doorbell is not one end of a SOCK_SEQPACKET pair"};
}

Status CheckCapabilities(Capabilities wanted) {
  constexpr Capabilities kKnown =
      Capabilities::kMessages | Capabilities::kTagged | Capabilities::kRma | Capabilities::kAtomics;
  if (wanted == Capabilities::kAll || Includes(kKnown, wanted)) return {};
  const uint32_t unknown = static_cast<uint32_t>(wanted) & ~static_cast<uint32_t>(kKnown);
  return {ErrorCode::kNotSupported,
          fmt::format(
              "this gateway lacks the capabilities {:#x}: it has messages, tagged, rma and atomics",
              unknown)};
}

Status CheckFields(const OpenEndpoint& open) {
  if (open.mode > Mode::kResume) {
    return {ErrorCode::kInvalidArgument,
            Concat("there is no way number ", static_cast<int>(open.mode), " to open an endpoint")};
  }
  if (open.mode == Mode::kCreate &&
      std::max(open.send_queue_size, open.receive_queue_size) > kMaxQueueSize) {
    return {ErrorCode::kInvalidArgument, Concat("a queue's size is at most ", kMaxQueueSize)};
  }
  return open.mode == Mode::kCreate ? CheckCapabilities(open.capabilities) : Status();
}

Result<UplinkFiles> AcceptUplink(const UniqueFd& memory, const UniqueFd& doorbell) {
  WEFT_RETURN_IF_ERROR(VerifySealedMemory(memory.get(), UplinkLayout::kMappedBytes));
  WEFT_RETURN_IF_ERROR(VerifyDoorbell(doorbell.get()));
  WEFT_ASSIGN_OR_RETURN(Mapping mapping,
                        Mapping::MapSparse(memory.get(), UplinkLayout::kMappedBytes));
  // The request keeps its own descriptors, since it may be tried again.
  WEFT_ASSIGN_OR_RETURN(UniqueFd copy, Duplicate(doorbell));
  WEFT_ASSIGN_OR_RETURN(UniqueFd file, Duplicate(memory));
  return UplinkFiles{std::make_shared<const Mapping>(std::move(mapping)), std::move(copy),
                     std::move(file)};
}

Status Gone(const std::string& name) {
  return {ErrorCode::kPeerGone, name + " has been closed, or its program has ended"};
}

}  // namespace

Status Endpoints::Open(const ClientRequest& request, const OpenEndpoint& open) {
  WEFT_RETURN_IF_ERROR(CheckFields(open));
  WEFT_ASSIGN_OR_RETURN(UplinkFiles uplink, AcceptUplink(request.fds[0], request.fds[1]));
  std::shared_ptr<const UniqueFd> wake_hints;
  if (request.fds.size() > 2) {
    // The endpoint's peers will map this memory on our word, so it is checked here.
    WEFT_RETURN_IF_ERROR(VerifySealedMemory(request.fds[2].get(), WakeHints::kFileBytes));
    WEFT_ASSIGN_OR_RETURN(UniqueFd copy, Duplicate(request.fds[2]));
    wake_hints = std::make_shared<const UniqueFd>(std::move(copy));
  }
  const auto opening = HoldRevocations();
  const absl::StatusOr<EndpointInfo> endpoint =
      Register(request.attachment(), open, std::move(uplink));
  if (!endpoint.ok()) return ForClient(endpoint.status());

  const std::lock_guard lock(mutex_);
  if (request.client->ended) return {};
  entries_[endpoint->id] = {request.client, endpoint->name, std::move(wake_hints)};
  by_attachment_.emplace(endpoint->attachment, endpoint->id);
  const Status sent =
      request.Answer(OpenEndpoint::Reply{.name = endpoint->name.ToString(),
                                         .id = endpoint->id,
                                         .capabilities = endpoint->limits.capabilities,
                                         .send_queue_size = endpoint->limits.send_queue_size,
                                         .receive_queue_size = endpoint->limits.receive_queue_size,
                                         .max_unexpected_bytes = endpoint->max_unexpected_bytes});
  if (!sent.ok()) request.client->socket.HangUp();
  return {};
}

absl::StatusOr<EndpointInfo> Endpoints::Register(const AttachmentInfo& attachment,
                                                 const OpenEndpoint& open, UplinkFiles uplink) {
  if (open.mode == Mode::kCreate) {
    const EndpointLimits limits{open.capabilities, open.send_queue_size, open.receive_queue_size};
    return program_endpoints_.CreateEndpoint(attachment.id, open.name, limits, std::move(uplink));
  }
  if (open.mode == Mode::kProvisioned) {
    return program_endpoints_.OpenProvisionedEndpoint(attachment.id, open.name, std::move(uplink));
  }
  absl::StatusOr<EndpointInfo> reserved =
      program_endpoints_.FindEndpoint(attachment.fabric.id, open.id);
  if (reserved.ok() && reserved->attachment == attachment.id && reserved->uplink == nullptr) {
    reserved->uplink = uplink.memory;
    on_resuming_(*reserved);
  }
  return program_endpoints_.ResumeEndpoint(attachment.id, open.id, std::move(uplink));
}

Status Endpoints::Close(const ClientRequest& request, const CloseEndpoint& close) {
  {
    const std::lock_guard lock(mutex_);
    Erase(request.attachment().id, close.id);
  }
  WEFT_RETURN_IF_ERROR(
      ForClient(program_endpoints_.CloseEndpoint(request.attachment().id, close.id)));
  return request.Answer(Empty{});
}

Status Endpoints::IntroducePair(const ClientRequest& request, const Introduce& introduce) {
  if (introduce.from == introduce.to) {
    return {ErrorCode::kInvalidArgument, "an endpoint needs no introduction to itself"};
  }
  if (!request.attachment().fabric.direct_local) {
    return {ErrorCode::kPermissionDenied, "the fabric's transport policy leaves out shm"};
  }
  const FabricId fabric = request.attachment().fabric.id;
  {
    const std::lock_guard lock(mutex_);
    const auto from = entries_.find(introduce.from);
    if (from == entries_.end() || from->second.client != request.client) {
      return {ErrorCode::kNotFound, "the endpoint that asks is not open in this attachment"};
    }
    const auto to = entries_.find(introduce.to);
    if (to != entries_.end() && to->second.client->attachment.fabric.id == fabric) {
      // The asker pays, so that nobody can use up another domain's quota by talking to it.
      const absl::StatusOr<bool> charged =
          program_endpoints_.ChargePair(introduce.from, introduce.to);
      if (!charged.ok()) return ForClient(charged.status());
      const Status sent = SendIntroductions(introduce, from->second, to->second);
      if (!sent.ok() && *charged) program_endpoints_.RefundPair(introduce.from, introduce.to);
      return sent.ok() ? request.Answer(Empty{}) : sent;
    }
  }
  const absl::StatusOr<EndpointInfo> away = program_endpoints_.FindEndpoint(fabric, introduce.to);
  if (!away.ok() && !resources::WasMadeBy(lookup_.gateway_id(), introduce.to)) {
    return {ErrorCode::kPeerUnreachable,
            Concat("its address was made by another gateway that advertises ",
                   lookup_.advertised_address().ToString(),
                   ", as this one does: give each its own with --advertise")};
  }
  if (!away.ok()) return Gone("the peer's endpoint");
  return {ErrorCode::kTryAgain, away->name.ToString() + " has yet to re-attach"};
}

Status Endpoints::SendIntroductions(const Introduce& introduce, const Entry& from,
                                    const Entry& to) {
  WEFT_ASSIGN_OR_RETURN(const UniqueFd memory,
                        CreateSealedMemory("weft-pair", PairLayout::kFileBytes));
  WEFT_ASSIGN_OR_RETURN(const auto ends, CreateSocketPair());
  Introduction event{.endpoint = introduce.from,
                     .peer = introduce.to,
                     .peer_name = to.name.ToString(),
                     .side = 0,
                     .same_domain = from.name.domain == to.name.domain,
                     .version = std::min(from.client->version, to.client->version)};
  const std::string for_asker = EncodeEvent(event);
  const auto descriptors = [&](const UniqueFd& socket, const Entry& peer) {
    std::vector fds{memory.get(), socket.get()};
    if (peer.wake_hints != nullptr) fds.push_back(peer.wake_hints->get());
    return fds;
  };

  std::swap(event.endpoint, event.peer);
  event.peer_name = from.name.ToString();
  event.side = 1;
  Status told = to.client->socket.SendIfReading(EncodeEvent(event), descriptors(ends.second, from));
  if (told.code() == ErrorCode::kClosed) return Gone(to.name.ToString());
  if (told.code() == ErrorCode::kTryAgain) {
    return {ErrorCode::kTryAgain, to.name.ToString() + " is not reading its attach socket"};
  }
  if (!told.ok()) return told;
  // Pairs grow with the square of the programs, so only each program's first is logged by default.
  spdlog::log(
      from.client->logged_transport.test_and_set() ? spdlog::level::debug : spdlog::level::info,
      "{} reaches {} over shm", from.name.ToString(), to.name.ToString());
  return from.client->socket.Send(for_asker, descriptors(ends.first, to));
}

void Endpoints::Forget(AttachmentId attachment) {
  const std::lock_guard lock(mutex_);
  auto held = by_attachment_.lower_bound({attachment, 0});
  while (held != by_attachment_.end() && held->first == attachment) {
    entries_.erase(held->second);
    held = by_attachment_.erase(held);
  }
}

void Endpoints::Revoke(EndpointId id, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const std::shared_ptr<Client> client = found->second.client;
  Erase(client->attachment.id, id);
  if (!client->socket.Send(EncodeEvent(EndpointDeleted{id, reason})).ok()) {
    client->socket.HangUp();
  }
}

void Endpoints::CloseBroken(EndpointId id, const std::string& reason) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const Entry entry = found->second;
  lock.unlock();
  spdlog::warn("closing {}, which broke the uplink's protocol: {}", entry.name.ToString(), reason);
  program_endpoints_.CloseEndpoint(entry.client->attachment.id, id).IgnoreError();
  Revoke(id, reason);
}

void Endpoints::Erase(AttachmentId attachment, EndpointId id) {
  if (by_attachment_.erase({attachment, id}) == 1) entries_.erase(id);
}

}  // namespace weft::attach
