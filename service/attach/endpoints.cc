#include "service/attach/endpoints.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <span>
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

Result<std::shared_ptr<const std::vector<UniqueFd>>> KeepForPeers(std::span<const UniqueFd> fds) {
  // The endpoint's peers will map this memory on our word, so it is checked here.
  if (fds.size() > 2) WEFT_RETURN_IF_ERROR(VerifySealedMemory(fds[2].get(), WakeHints::kFileBytes));
  if (fds.size() > 3) {
    WEFT_RETURN_IF_ERROR(VerifySealedMemory(fds[3].get(), SharedBounceLayout::kFileBytes));
  }
  std::vector<UniqueFd> files;
  for (const UniqueFd& fd : fds.subspan(1)) {
    WEFT_ASSIGN_OR_RETURN(files.emplace_back(), Duplicate(fd));
  }
  return std::make_shared<const std::vector<UniqueFd>>(std::move(files));
}

// `socket` is the pair's own, which only endpoints of two domains have. They never get the peer's
// doorbell or its bounce buffer, by which they could disturb or overhear its other peers.
std::vector<int> DescriptorsFor(const UniqueFd& memory, const UniqueFd& socket,
                                const std::vector<UniqueFd>& peers_files) {
  std::vector fds{memory.get()};
  for (const UniqueFd& file : peers_files) fds.push_back(file.get());
  if (socket.valid()) {
    fds[Introduction::Descriptors::kSocket] = socket.get();
    fds.resize(std::min(fds.size(), Introduction::Descriptors::kBounceBuffer));
  }
  return fds;
}

Status Gone(const std::string& name) {
  return {ErrorCode::kPeerGone, name + " has been closed, or its program has ended"};
}

}  // namespace

Status Endpoints::Open(const ClientRequest& request, const OpenEndpoint& open) {
  WEFT_RETURN_IF_ERROR(CheckFields(open));
  WEFT_ASSIGN_OR_RETURN(UplinkFiles uplink, AcceptUplink(request.fds[0], request.fds[1]));
  WEFT_ASSIGN_OR_RETURN(auto files, KeepForPeers(request.fds));
  uplink.files_for_peers = files->size();
  if (open.numa_hint != 0) uplink.numa_node = open.numa_hint - 1;
  const auto opening = HoldRevocations();
  const absl::StatusOr<EndpointInfo> endpoint =
      Register(request.attachment(), open, std::move(uplink));
  if (!endpoint.ok()) return ForClient(endpoint.status());

  const std::lock_guard lock(mutex_);
  if (request.client->ended) return {};
  entries_[endpoint->id] = {request.client, endpoint->name, std::move(files)};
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

Status Endpoints::IntroducePairs(const ClientRequest& request, const Introduce& introduce) {
  if (introduce.pairs.empty() || introduce.pairs.size() > Introduce::kMaxPairs) {
    return {ErrorCode::kInvalidArgument,
            Concat("a request names 1 to ", Introduce::kMaxPairs, " pairs")};
  }
  if (!request.attachment().fabric.direct_local) {
    return {ErrorCode::kPermissionDenied, "the fabric's transport policy leaves out shm"};
  }
  Introduce::Reply reply;
  Status status;
  for (const PairIds pair : introduce.pairs) {
    status = IntroducePair(request, pair, introduce.heard);
    if (!status.ok()) break;
    ++reply.introduced;
    // What waits for room holds descriptors of ours, so no more is added to it.
    if (request.client->socket.IsFull()) break;
  }
  program_endpoints_.SavePairs();
  return reply.introduced != 0 ? request.Answer(reply) : status;
}

Result<const Endpoints::Entry*> Endpoints::FindOwn(const ClientRequest& request,
                                                   EndpointId id) const {
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.client == request.client) return &found->second;
  return Status(ErrorCode::kNotFound, "the endpoint that asks is not open in this attachment");
}

const Endpoints::Entry* Endpoints::FindPeer(const ClientRequest& request, EndpointId id) const {
  const auto found = entries_.find(id);
  const bool reachable = found != entries_.end() && found->second.client->attachment.fabric.id ==
                                                        request.attachment().fabric.id;
  return reachable ? &found->second : nullptr;
}

Status Endpoints::IntroducePair(const ClientRequest& request, PairIds pair, uint64_t heard) {
  if (pair.own == pair.peer) {
    return {ErrorCode::kInvalidArgument, "an endpoint needs no introduction to itself"};
  }
  {
    const std::lock_guard lock(mutex_);
    WEFT_ASSIGN_OR_RETURN(const Entry* from, FindOwn(request, pair.own));
    if (const Entry* to = FindPeer(request, pair.peer)) {
      if (request.client->introductions.CameAfter(heard, pair)) return {};
      // The asker pays, so that nobody can use up another domain's quota by talking to it.
      const absl::StatusOr<bool> charged = program_endpoints_.ChargePair(pair.own, pair.peer);
      if (!charged.ok()) return ForClient(charged.status());
      Status sent = SendIntroductions(pair, *from, *to);
      if (!sent.ok() && *charged) program_endpoints_.RefundPair(pair.own, pair.peer);
      return sent;
    }
  }
  const FabricId fabric = request.attachment().fabric.id;
  const absl::StatusOr<EndpointInfo> away = program_endpoints_.FindEndpoint(fabric, pair.peer);
  if (!away.ok() && !resources::WasMadeBy(lookup_.gateway_id(), pair.peer)) {
    return {ErrorCode::kPeerUnreachable,
            Concat("its address was made by another gateway that advertises ",
                   lookup_.advertised_address().ToString(),
                   ", as this one does: give each its own with --advertise")};
  }
  if (!away.ok()) return Gone("the peer's endpoint");
  return {ErrorCode::kTryAgain, away->name.ToString() + " has yet to re-attach"};
}

Status Endpoints::SendIntroductions(PairIds pair, const Entry& from, const Entry& to) {
  const bool same_domain = from.name.domain == to.name.domain;
  WEFT_ASSIGN_OR_RETURN(const UniqueFd memory,
                        CreateSealedMemory("weft-pair", PairLayout::kFileBytes));
  std::pair<UniqueFd, UniqueFd> ends;
  if (!same_domain) {
    WEFT_ASSIGN_OR_RETURN(ends, CreateSocketPair());
  }
  const std::vector<int> for_asker = DescriptorsFor(memory, ends.first, *to.files);
  const std::vector<int> for_peer = DescriptorsFor(memory, ends.second, *from.files);
  const auto event = [&](PairIds ids, const Entry& other, uint8_t side, size_t descriptors) {
    return EncodeEvent(Introduction{.endpoint = ids.own,
                                    .peer = ids.peer,
                                    .peer_name = other.name.ToString(),
                                    .side = side,
                                    .same_domain = same_domain,
                                    .descriptors = static_cast<uint8_t>(descriptors)});
  };

  const PairIds reversed{pair.peer, pair.own};
  Status told =
      to.client->socket.SendIfReading(event(reversed, from, 1, for_peer.size()), for_peer);
  if (told.code() == ErrorCode::kClosed) return Gone(to.name.ToString());
  if (told.code() == ErrorCode::kTryAgain) {
    return {ErrorCode::kTryAgain, to.name.ToString() + " is not reading its attach socket"};
  }
  if (!told.ok()) return told;
  to.client->introductions.Add(reversed);
  // Pairs grow with the square of the programs, so only each program's first is logged by default.
  spdlog::log(
      from.client->logged_transport.test_and_set() ? spdlog::level::debug : spdlog::level::info,
      "{} reaches {} over shm", from.name.ToString(), to.name.ToString());
  WEFT_RETURN_IF_ERROR(from.client->socket.Send(event(pair, to, 0, for_asker.size()), for_asker));
  from.client->introductions.Add(pair);
  return {};
}

Status Endpoints::PassOn(const ClientRequest& request, const Decline& decline) {
  const std::lock_guard lock(mutex_);
  WEFT_ASSIGN_OR_RETURN(const Entry* from, FindOwn(request, decline.pair.own));
  if (const Entry* to = FindPeer(request, decline.pair.peer)) {
    const Declined event{.pair = {decline.pair.peer, decline.pair.own},
                         .peer_name = from->name.ToString(),
                         .lacks_memory = decline.lacks_memory};
    // A peer that misses this asks again after a while.
    to->client->socket.SendIfReading(EncodeEvent(event), {}).IgnoreError();
  }
  return request.Answer(Empty{});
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
