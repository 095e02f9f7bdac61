#include "api/libfabric/endpoint.h"

#include <rdma/fi_collective.h>

#include <algorithm>
#include <cstring>

#include "api/libfabric/address.h"
#include "api/libfabric/completion_queue.h"
#include "api/libfabric/counter.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/listener.h"
#include "api/libfabric/newer_abi.h"
#include "api/libfabric/tables.h"
#include "api/libfabric/transfer.h"

namespace weft::fi {
namespace {

constexpr uint64_t kInitiated = FI_SEND | FI_READ | FI_WRITE;
constexpr uint64_t kCountable = kInitiated | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;

template <typename Set>
Set Translate(uint64_t flags, std::initializer_list<std::pair<uint64_t, Set>> pairs) {
  Set set = Set::kNone;
  for (const auto& [flag, member] : pairs) {
    if ((flags & flag) != 0) set = set | member;
  }
  return set;
}

Classes ClassesOf(uint64_t flags) {
  return Translate<Classes>(flags, {{FI_SEND, Classes::kSend},
                                    {FI_RECV, Classes::kReceive},
                                    {FI_READ, Classes::kRead},
                                    {FI_WRITE, Classes::kWrite},
                                    {FI_REMOTE_READ, Classes::kRemoteRead},
                                    {FI_REMOTE_WRITE, Classes::kRemoteWrite}});
}

Capabilities CapabilitiesOf(uint64_t flags, fi_ep_type type) {
  // In its tagged mode, fi_pingpong posts an untagged receive on a datagram endpoint.
  if (type == FI_EP_DGRAM && (flags & FI_TAGGED) != 0) flags |= FI_MSG;
  return Translate<Capabilities>(flags, {{FI_MSG, Capabilities::kMessages},
                                         {FI_TAGGED, Capabilities::kTagged},
                                         {FI_RMA, Capabilities::kRma},
                                         {FI_ATOMIC, Capabilities::kAtomics}});
}

template <typename Attributes>
uint32_t QueueSize(const Attributes* attributes, size_t fallback) {
  return attributes != nullptr && attributes->size != 0 ? attributes->size : fallback;
}

// This does what Entry does, for a method of the endpoint behind a handle.
template <auto kMethod, typename Result, typename Descriptor, typename... Arguments>
Result Forward(Descriptor* handle, Arguments... arguments) {
  return Guard([&] { return (As<EndpointHandle>(handle)->endpoint().*kMethod)(arguments...); });
}

constexpr auto kEndpointBase =
    BaseTable(Entry<&EndpointHandle::Close>::Call, Forward<&FiEndpoint::Bind>,
              Entry<&EndpointHandle::Control>::Call);
constexpr OpsTable<fi_ops_ep> kEndpointOps({
    .cancel = Forward<&FiEndpoint::Cancel>,
    .getopt = Forward<&FiEndpoint::GetOption>,
    .setopt = Forward<&FiEndpoint::SetOption>,
    .tx_ctx = NotImplemented,
    .rx_ctx = NotImplemented,
    .rx_size_left = NotImplemented,
    .tx_size_left = NotImplemented,
});
constexpr OpsTable<fi_ops_cm> kConnectionOps({
    .setname = Forward<&FiEndpoint::SetName>,
    .getname = Forward<&FiEndpoint::GetName>,
    .getpeer = Forward<&FiEndpoint::GetPeer>,
    .connect = Forward<&FiEndpoint::Connect>,
    .listen = NotImplemented,
    .accept = Forward<&FiEndpoint::Accept>,
    .reject = NotImplemented,
    .shutdown = Forward<&FiEndpoint::Shutdown>,
    .join = NotImplemented,
});
constexpr OpsTable<fi_ops_collective> kCollectiveOps({
    .barrier = NotImplemented,
    .broadcast = NotImplemented,
    .alltoall = NotImplemented,
    .allreduce = NotImplemented,
    .allgather = NotImplemented,
    .reduce_scatter = NotImplemented,
    .reduce = NotImplemented,
    .scatter = NotImplemented,
    .gather = NotImplemented,
    .msg = NotImplemented,
    .barrier2 = NotImplemented,
});

}  // namespace

Address SourceOf(const fi_info& info) {
  if (info.src_addr == nullptr) return {};
  if (info.src_addrlen != Address::kSize) {
    throw Error(ErrorCode::kInvalidArgument, "src_addr is an address of another provider");
  }
  return LoadAddress(info.src_addr);
}

weft::Endpoint CreateEndpoint(weft::Domain& domain, const EndpointOptions& options) {
  Result<weft::Endpoint> created = domain.CreateEndpoint(options);
  if (created.status().code() == ErrorCode::kAlreadyExists) {
    Result<weft::Endpoint> provisioned = domain.OpenEndpoint(options.name, options);
    if (provisioned.ok() || provisioned.status().code() == ErrorCode::kNotSupported) {
      return std::move(provisioned).OrThrow();
    }
  }
  return std::move(created).OrThrow();
}

int CheckNewName(const weft::Endpoint& endpoint, const void* address, size_t size) {
  if (address == nullptr || size != Address::kSize ||
      (!IsName(LoadAddress(address)) && LoadAddress(address) != endpoint.address())) {
    return Refuse(FI_EINVAL, "fi_setname takes the src_addr that fi_getinfo makes of a service");
  }
  return 0;
}

bool HasName(const weft::Endpoint& endpoint, const Address& name) {
  return EndpointName(name).empty() || endpoint.name().ends_with('/' + EndpointName(name));
}

int StoreOption(size_t option, void* value, size_t* size) {
  if (size == nullptr) return -FI_EINVAL;
  if (std::exchange(*size, sizeof option) < sizeof option || value == nullptr) return -FI_ETOOSMALL;
  std::memcpy(value, &option, sizeof option);
  return 0;
}

EndpointHandle::EndpointHandle(FiEndpoint* endpoint, void* context, uint64_t transmit_flags,
                               uint64_t receive_flags)
    : fid_ep{.fid = {kClass, context, kEndpointBase.get()},
             .ops = kEndpointOps.get(),
             .cm = kConnectionOps.get(),
             .msg = MessageOps(),
             .rma = RmaOps(),
             .tagged = TaggedOps(),
             .atomic = AtomicOps(),
             .collective = kCollectiveOps.get()},
      endpoint_(endpoint),
      transmit_flags_(transmit_flags),
      receive_flags_(receive_flags) {}

int EndpointHandle::Close() {
  if (!is_alias_ && endpoint_->users() > 1) {
    return Refuse(FI_EBUSY, "the endpoint has aliases; close them first");
  }
  // Events name this handle until the endpoint is gone.
  const std::unique_ptr<EndpointHandle> handle(this);
  const std::unique_ptr<FiEndpoint> owned(is_alias_ ? nullptr : endpoint_.get());
  endpoint_ = {};
  return 0;
}

int EndpointHandle::Control(int command, void* argument) {
  if (command == FI_ENABLE) return endpoint_->Enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG && command != FI_ALIAS)
    return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETOPSFLAG) return GetFlags(*static_cast<uint64_t*>(argument));
  if (command == FI_SETOPSFLAG) return SetFlags(*static_cast<uint64_t*>(argument));

  const auto& request = *static_cast<struct fi_alias*>(argument);
  auto alias = std::make_unique<EndpointHandle>(endpoint_.get(), fid.context, transmit_flags_,
                                                receive_flags_);
  alias->is_alias_ = true;
  if (const int error = alias->SetFlags(request.flags)) return error;
  *request.fid = &alias.release()->fid;
  return 0;
}

int EndpointHandle::SetFlags(uint64_t flags) {
  const uint64_t side = flags & (FI_TRANSMIT | FI_RECV);
  if (side != FI_TRANSMIT && side != FI_RECV)
    return Refuse(FI_EINVAL, "give FI_TRANSMIT or FI_RECV");
  // Programs reuse one set of flags for both directions, so those of the other direction are
  // ignored.
  if (const uint64_t unknown = flags & ~(side | kTransmitDefaults | kReceiveDefaults)) {
    return RefuseFlags(unknown);
  }
  if (side == FI_TRANSMIT) transmit_flags_ = flags & kTransmitDefaults;
  if (side == FI_RECV) receive_flags_ = flags & kReceiveDefaults;
  return 0;
}

int EndpointHandle::GetFlags(uint64_t& flags) const {
  const uint64_t side = flags & (FI_TRANSMIT | FI_RECV);
  if (side != FI_TRANSMIT && side != FI_RECV)
    return Refuse(FI_EINVAL, "give FI_TRANSMIT or FI_RECV");
  flags = side == FI_TRANSMIT ? transmit_flags_ : receive_flags_;
  return 0;
}

FiEndpoint::FiEndpoint(FiDomain* domain, const fi_info& info)
    : domain_(domain),
      is_connected_type_(info.ep_attr->type == FI_EP_MSG),
      capabilities_(CompleteCapabilities(info.caps, info.ep_attr->type)),
      options_{.capabilities = CapabilitiesOf(capabilities_, info.ep_attr->type),
               .send_queue_size = QueueSize(info.tx_attr, domain->settings().tx_size),
               .receive_queue_size = QueueSize(info.rx_attr, domain->settings().rx_size),
               .classes = ClassesOf(capabilities_),
               .own_queue = false,
               .ordered = NeedsStrictOrder(info),
               .id = domain->NextEndpointId(),
               // The provider's Idleness sees all of a thread's queues and counters.
               .polls_yield = false},
      request_(Listener::TakeRequest(info.handle)) {
  if (info.dest_addr != nullptr && info.dest_addrlen == Address::kSize) {
    default_destination_ = LoadAddress(info.dest_addr);
  }
  Listener* reserved = Listener::FromHandle(info.handle);
  options_.name = reserved != nullptr ? reserved->GiveUpName() : EndpointName(SourceOf(info));
  library_ = CreateEndpoint(domain->library(), options_);
}

FiEndpoint::~FiEndpoint() {
  if (receive_queue_) receive_queue_->RemoveReceiver(this);
  domain_->RemoveEndpoint(&library_);
  connection_.reset();
  if (request_) Listener::ForgetRequest(*request_, /*reject=*/true);
  if (const Status closed = library_.Close(); !closed.ok()) Refuse(closed);
}

int FiEndpoint::Open(fid_domain* domain, fi_info* info, fid_ep** result, void* context) {
  if (info == nullptr || !IsOffered(*info)) {
    return Refuse(FI_EINVAL, "fi_endpoint needs an fi_info within what fi_getinfo offers");
  }
  std::unique_ptr<FiEndpoint> endpoint(new FiEndpoint(As<FiDomain>(domain), *info));
  *result = new EndpointHandle(endpoint.get(), context,
                               info->tx_attr != nullptr ? info->tx_attr->op_flags : 0,
                               info->rx_attr != nullptr ? info->rx_attr->op_flags : 0);
  endpoint.release()->descriptor_ = &(*result)->fid;
  return 0;
}

int FiEndpoint::OpenWithFlags(fid_domain* domain, fi_info* info, fid_ep** result, uint64_t flags,
                              void* context) {
  return flags == 0 ? Open(domain, info, result, context) : -FI_ENOSYS;
}

int FiEndpoint::Bind(fid_t other, uint64_t flags) {
  if (enabled_) return Refuse(FI_EOPBADSTATE, "bind before enabling the endpoint");
  if (auto* queue = AsIf<FiCompletionQueue>(other)) return BindQueue(queue, flags);
  if (auto* counter = AsIf<FiCounter>(other)) return BindCounter(counter, flags);
  if (auto* addresses = AsIf<AddressTable>(other)) {
    if (addresses_) return Refuse(FI_EINVAL, "an endpoint takes one address vector");
    if (addresses->domain() != domain()) return Refuse(FI_EDOMAIN, "a vector of another domain");
    addresses_ = Use(addresses);
    return 0;
  }
  if (auto* events = AsIf<FiEventQueue>(other)) {
    if (events_) return Refuse(FI_EINVAL, "an endpoint takes one event queue");
    events_ = Use(events);
    return 0;
  }
  // Every endpoint of a domain serves its regions already.
  if (other != nullptr && other->fclass == FI_CLASS_MR) return 0;
  return Refuse(FI_EINVAL, "an endpoint cannot be bound to that");
}

int FiEndpoint::BindQueue(FiCompletionQueue* queue, uint64_t flags) {
  const bool transmit = (flags & FI_TRANSMIT) != 0;
  const bool receive = (flags & FI_RECV) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 || !(transmit || receive)) {
    return RefuseFlags(flags);
  }
  if (queue->domain() != domain()) return Refuse(FI_EDOMAIN, "a queue of another domain");
  if ((transmit && transmit_queue_) || (receive && receive_queue_)) {
    return Refuse(FI_EINVAL, "an endpoint takes one completion queue for each direction");
  }
  const bool selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  if (receive) {
    queue->AddReceiver(this);
    receive_queue_ = Use(queue);
    selective_receive_ = selective;
  }
  if (transmit) {
    transmit_queue_ = Use(queue);
    selective_transmit_ = selective;
  }
  return 0;
}

int FiEndpoint::BindCounter(FiCounter* counter, uint64_t flags) {
  if ((flags & ~kCountable) != 0) return RefuseFlags(flags & ~kCountable);
  if (counter->domain() != domain()) return Refuse(FI_EDOMAIN, "a counter of another domain");
  if ((flags & CountedFlags()) != 0) {
    return Refuse(FI_EINVAL, "an endpoint takes one counter for each type of operation");
  }
  counters_.push_back({Use(counter), flags});
  return 0;
}

uint64_t FiEndpoint::CountedFlags() const {
  uint64_t flags = 0;
  for (const BoundCounter& bound : counters_) flags |= bound.flags;
  return flags;
}

int FiEndpoint::CheckBindings() const {
  // Programs leave out the queue of a direction that they do not use, whatever their capabilities.
  if (Has(kInitiated | FI_RECV) && !transmit_queue_ && !receive_queue_ && counters_.empty()) {
    return Refuse(FI_ENOCQ, "bind a completion queue before enabling");
  }
  if (is_connected_type_ && !events_ && domain_->events() == nullptr) {
    return Refuse(FI_ENOEQ, "bind an event queue before enabling");
  }
  if (!is_connected_type_ && !addresses_) {
    return Refuse(FI_ENOAV, "bind an address vector before enabling");
  }
  return 0;
}

int FiEndpoint::Enable() {
  if (enabled_) return 0;
  if (const int error = CheckBindings()) return error;
  const auto bind = [this](auto& object, uint64_t flags) {
    library_.Bind(object.library(), ClassesOf(flags & capabilities_)).OrThrow();
  };
  if (transmit_queue_) bind(*transmit_queue_, kInitiated);
  if (receive_queue_) bind(*receive_queue_, FI_RECV | FI_REMOTE_WRITE);
  for (const BoundCounter& bound : counters_) bind(*bound.counter, bound.flags);
  if (is_connected_type_) {
    if (!events_) events_ = Use(domain_->events());
    connection_ = std::make_unique<FiConnection>(*domain_, library_, descriptor_, *events_);
  } else {
    library_.Bind(addresses_->library()).OrThrow();
    routes_ = addresses_.get();
  }
  domain_->AddEndpoint(&library_);
  enabled_ = true;
  return 0;
}

// An operation that has begun or ended reports as usual, which is no failure of this call.
ssize_t FiEndpoint::Cancel(void* context) {
  // MPI_Cancel must let a receive that has matched complete, and calls this only once for it.
  if (context != nullptr)
    library_.Cancel(ContextOf(context), {.spare_matched = true}).IgnoreError();
  return 0;
}

std::optional<size_t> FiEndpoint::Limit(int option) const {
  switch (option) {
    case kOptionMaxMessageSize:
    case kOptionMaxTaggedSize:
    case kOptionMaxRmaSize:
      return kMaxMessageSize;
    case kOptionInjectMessageSize:
    case kOptionInjectTaggedSize:
    case kOptionInjectRmaSize:
      return kMaxInjectBytes;
    case kOptionMaxAtomicSize:
    case kOptionInjectAtomicSize:
      return kMaxAtomicBytes;
    case FI_OPT_TX_SIZE:
      return options_.send_queue_size;
    case FI_OPT_RX_SIZE:
      return options_.receive_queue_size;
    default:
      return std::nullopt;
  }
}

int FiEndpoint::GetOption(int level, int name, void* value, size_t* size) {
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (name == FI_OPT_MIN_MULTI_RECV) return StoreOption(min_multi_receive_, value, size);
  if (name == FI_OPT_CM_DATA_SIZE) return StoreOption(kMaxConnectionData, value, size);
  const std::optional<size_t> limit = Limit(name);
  return limit ? StoreOption(*limit, value, size) : -FI_ENOPROTOOPT;
}

int FiEndpoint::SetOption(int level, int name, const void* value, size_t size) {
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (name == kOptionCudaApiPermitted) return 0;  // Weft never calls CUDA.
  const std::optional<size_t> limit = Limit(name);
  if (name != FI_OPT_MIN_MULTI_RECV && !limit) return -FI_ENOPROTOOPT;
  if (value == nullptr || size != sizeof(size_t))
    return Refuse(FI_EINVAL, "the option is a size_t");
  size_t wanted = 0;
  std::memcpy(&wanted, value, sizeof wanted);
  // A program that promises to stay below a limit changes nothing.
  if (limit) return wanted <= *limit ? 0 : Refuse(FI_EINVAL, "that limit cannot be raised");
  min_multi_receive_ = wanted;
  return 0;
}

int FiEndpoint::SetName(void* address, size_t size) {
  if (enabled_) return Refuse(FI_EOPBADSTATE, "set the name before enabling the endpoint");
  if (const int error = CheckNewName(library_, address, size)) return error;
  if (HasName(library_, LoadAddress(address))) return 0;
  options_.name = EndpointName(LoadAddress(address));
  library_ = CreateEndpoint(domain_->library(), options_);
  return 0;
}

int FiEndpoint::GetName(void* address, size_t* size) {
  return StoreAddress(library_.address(), address, size);
}

int FiEndpoint::GetPeer(void* address, size_t* size) {
  if (!is_connected_type_) return -FI_ENOSYS;
  return connection_ ? connection_->GetPeer(address, size) : -FI_ENOTCONN;
}

int FiEndpoint::Connect(const void* address, const void* data, size_t size) {
  if (!is_connected_type_) return -FI_ENOSYS;
  const std::optional<Address> listener =
      address != nullptr ? LoadAddress(address) : default_destination_;
  if (!listener) return Refuse(FI_EINVAL, "fi_connect needs an address");
  // fi_cm(3) would have the data truncated, but libfabric's own test fi_cm_data expects this error.
  if (size > kMaxConnectionData) return Refuse(FI_EINVAL, "the data exceeds FI_OPT_CM_DATA_SIZE");
  if (const int error = Enable()) return error;
  return connection_->Connect(*listener, PrivateData(data, size));
}

int FiEndpoint::Accept(const void* data, size_t size) {
  if (!is_connected_type_) return -FI_ENOSYS;
  if (!request_) return Refuse(FI_EINVAL, "open the endpoint with the fi_info of an FI_CONNREQ");
  const ConnectionRequest request = *request_;
  if (const int error = Enable()) return error;
  if (const int error = connection_->Accept(request, PrivateData(data, size))) return error;
  Listener::ForgetRequest(request);
  return 0;
}

int FiEndpoint::Shutdown(uint64_t flags) {
  if (!is_connected_type_) return -FI_ENOSYS;
  if (flags != 0) return RefuseFlags(flags);
  return connection_ ? connection_->Shutdown() : -FI_ENOTCONN;
}

int FiEndpoint::AwaitPeer(fi_addr_t address, Peer& peer) {
  if (!enabled_) return Refuse(FI_EOPBADSTATE, "the endpoint is not enabled");
  const int result = routes_ != nullptr ? routes_->Await(address) : connection_->Await();
  if (result != 0) return result == -FI_EAGAIN ? TryAgain() : result;
  peer = routes_ != nullptr ? routes_->Find(address) : connection_->peer();
  return peer != kAnyPeer ? 0 : -FI_EAGAIN;
}

// A program that has no completion to wait for just calls again, so this has to make progress.
int FiEndpoint::TryAgain() {
  library_.Poll({});
  domain_->NotePoll(false);
  return -FI_EAGAIN;
}

[[gnu::noinline]] ssize_t FiEndpoint::Refusal(const Status& status, fi_addr_t address) {
  const ErrorCode code = status.code();
  if (code == ErrorCode::kTryAgain) return TryAgain();
  if (code == ErrorCode::kPeerGone && routes_ != nullptr && routes_->Follow(address)) {
    return -FI_EAGAIN;
  }
  // When a call is denied at once, the endpoint was opened without the capability that it needs.
  return Refuse(code == ErrorCode::kPermissionDenied ? FI_EOPNOTSUPP : ErrorNumber(code),
                status.message());
}

std::optional<Address> FiEndpoint::IdentifySender(Completion& completion) {
  if (routes_ == nullptr) return std::nullopt;
  const Result<PeerInfo> sender = library_.Describe(completion.peer);
  if (!sender.ok()) return std::nullopt;
  const std::optional<uint64_t> user_id = routes_->UserIdOf(sender->address);
  completion.user_id = user_id.value_or(kNoUserId);
  return !user_id && Has(FI_SOURCE_ERR) ? std::optional(sender->address) : std::nullopt;
}

}  // namespace weft::fi
