#include "api/libfabric/listener.h"

#include <algorithm>

#include "api/libfabric/address.h"
#include "api/libfabric/connection.h"
#include "api/libfabric/endpoint.h"
#include "api/libfabric/fabric.h"
#include "api/libfabric/provider.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

int SetNoOption(fid_t /*listener*/, int /*level*/, int /*name*/, const void* /*value*/,
                size_t /*size*/) {
  return -FI_ENOPROTOOPT;
}

constexpr auto kListenerBase = BaseTable(
    Entry<&Listener::Close>::Call, Entry<&Listener::Bind>::Call, Entry<&Listener::Control>::Call);
constexpr auto kRequestBase = BaseTable(NotImplemented);
constexpr OpsTable<fi_ops_ep> kListenerOps({
    .cancel = NotImplemented,
    .getopt = Entry<&Listener::GetOption>::Call,
    .setopt = SetNoOption,
    .tx_ctx = NotImplemented,
    .rx_ctx = NotImplemented,
    .rx_size_left = NotImplemented,
    .tx_size_left = NotImplemented,
});
constexpr OpsTable<fi_ops_cm> kListenerConnectionOps({
    .setname = Entry<&Listener::SetName>::Call,
    .getname = Entry<&Listener::GetName>::Call,
    .getpeer = NotImplemented,
    .connect = NotImplemented,
    .listen = Entry<&Listener::Listen>::Call,
    .accept = NotImplemented,
    .reject = Entry<&Listener::Reject>::Call,
    .shutdown = NotImplemented,
    .join = NotImplemented,
});

}  // namespace

Listener::Listener(Fabric* fabric, const fi_info& info, void* context)
    : fid_pep{{FI_CLASS_PEP, context, kListenerBase.get()},
              kListenerOps.get(),
              kListenerConnectionOps.get()},
      fabric_(fabric),
      info_(CopyInfo(&info)),
      domain_(Attach(info.domain_attr->name, /*thread_safe=*/true, Progress::kManual)),
      events_(domain_.CreateEventQueue({.size = kDefaultBacklog, .peer_events = false}).OrThrow()) {
  Create(SourceOf(info));
}

void Listener::Create(const Address& source) {
  endpoint_ = CreateEndpoint(domain_, {.name = EndpointName(source),
                                       .capabilities = Capabilities::kMessages,
                                       .send_queue_size = 1,
                                       .receive_queue_size = 1});
}

int Listener::Open(fid_fabric* fabric, fi_info* info, fid_pep** result, void* context) {
  if (info == nullptr || info->domain_attr == nullptr || !IsOffered(*info) ||
      info->ep_attr->type != FI_EP_MSG) {
    return Refuse(FI_EINVAL, "fi_passive_ep needs an fi_info from fi_getinfo for FI_EP_MSG");
  }
  *result = new Listener(As<Fabric>(fabric), *info, context);
  return 0;
}

int Listener::Close() {
  if (listening_) queue_->RemoveSource(this, &fid);
  {
    const std::lock_guard lock(mutex_);
    for (const Request& unanswered : requests_) {
      if (!unanswered.taken) endpoint_.Reject(unanswered.request).IgnoreError();
    }
  }
  delete this;
  return 0;
}

int Listener::Bind(fid_t other, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  auto* queue = AsIf<FiEventQueue>(other);
  if (queue == nullptr || queue_) return Refuse(FI_EINVAL, "a listener takes one event queue");
  queue_ = Use(queue);
  return 0;
}

int Listener::Control(int command, void* argument) {
  if (command != FI_BACKLOG) return -FI_ENOSYS;
  const auto* backlog = static_cast<const int*>(argument);
  if (backlog == nullptr || *backlog < 1) return Refuse(FI_EINVAL, "a backlog is at least 1");
  const std::lock_guard lock(mutex_);
  backlog_ = *backlog;
  return 0;
}

int Listener::GetOption(int level, int name, void* value, size_t* size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE) return -FI_ENOPROTOOPT;
  return StoreOption(kMaxConnectionData, value, size);
}

int Listener::SetName(void* address, size_t size) {
  if (listening_) return Refuse(FI_EOPBADSTATE, "set the name before listening");
  if (const int error = CheckNewName(endpoint_, address, size)) return error;
  const Address name = LoadAddress(address);
  if (!HasName(endpoint_, name)) Create(name);
  return 0;
}

int Listener::GetName(void* address, size_t* size) {
  return StoreAddress(endpoint_.address(), address, size);
}

int Listener::Listen() {
  if (!queue_) return Refuse(FI_ENOEQ, "bind an event queue before listening");
  if (listening_) return 0;
  endpoint_.Bind(events_).OrThrow();
  endpoint_.Listen().OrThrow();
  queue_->AddSource(this);
  listening_ = true;
  return 0;
}

int Listener::Reject(fid_t handle, const void* data, size_t size) {
  const std::optional<ConnectionRequest> request = TakeRequest(handle);
  if (!request) return Refuse(FI_EINVAL, "the handle is no unanswered connection request");
  endpoint_.Reject(*request, PrivateData(data, size)).OrThrow();
  ForgetRequest(*request);
  return 0;
}

std::optional<Notice> Listener::NextNotice() {
  while (const std::optional<Event> event = events_.Poll()) {
    if (event->kind != Event::Kind::kConnectionRequest) continue;
    const std::lock_guard lock(mutex_);
    if (requests_.size() >= backlog_) {
      endpoint_.Reject(event->request).IgnoreError();
      continue;
    }
    Info info = CopyInfo(info_.get());
    SetAddress(endpoint_.address(), info->src_addr, info->src_addrlen);
    SetAddress(event->request.from, info->dest_addr, info->dest_addrlen);
    requests_.push_back({{FI_CLASS_CONNREQ, nullptr, kRequestBase.get()}, event->request});
    info->handle = &requests_.back().handle;
    return Notice::OfConnection(FI_CONNREQ, &fid, std::move(info), event->data);
  }
  return std::nullopt;
}

bool Listener::Arm(WaitObject& wait) { return watch_.Arm(wait, events_); }

Listener* Listener::FromHandle(fid_t handle) {
  return Listed<Listener>::Find([handle](Listener* open) { return &open->fid == handle; });
}

std::optional<ConnectionRequest> Listener::TakeRequest(fid_t handle) {
  std::optional<ConnectionRequest> found;
  Listed<Listener>::Find([&](Listener* open) {
    const std::lock_guard lock(open->mutex_);
    for (Request& one : open->requests_) {
      if (&one.handle != handle) continue;
      one.taken = true;
      found = one.request;
    }
    return found.has_value();
  });
  return found;
}

void Listener::ForgetRequest(const ConnectionRequest& request, bool reject) {
  Listed<Listener>::Find([&](Listener* open) {
    const std::lock_guard lock(open->mutex_);
    const bool found = open->requests_.remove_if([&](const Request& one) {
      return one.request.from == request.from && one.request.number == request.number;
    }) > 0;
    if (found && reject) open->endpoint_.Reject(request).IgnoreError();
    return found;
  });
}

std::string Listener::GiveUpName() {
  const std::string name = endpoint_.name();
  endpoint_.Close().IgnoreError();
  return name.substr(name.rfind('/') + 1);
}

}  // namespace weft::fi
