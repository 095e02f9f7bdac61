#include "api/libfabric/connection.h"

#include <algorithm>

#include "api/libfabric/address.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/errors.h"

namespace weft::fi {
namespace {

constexpr std::chrono::milliseconds kRetryInterval(10);

}  // namespace

ConstBuffer PrivateData(const void* data, size_t size) {
  return {data, data == nullptr ? 0 : std::min(size, kMaxConnectionData)};
}

FiConnection::FiConnection(FiDomain& domain, weft::Endpoint& endpoint, fid_t descriptor,
                           FiEventQueue& queue)
    : domain_(domain),
      endpoint_(endpoint),
      descriptor_(descriptor),
      queue_(queue),
      events_(domain.library().CreateEventQueue({.peer_events = false}).OrThrow()) {
  endpoint_.Bind(events_).OrThrow();
  queue_.AddSource(this);
}

FiConnection::~FiConnection() { queue_.RemoveSource(this, descriptor_); }

int FiConnection::Connect(const Address& listener, ConstBuffer data) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kConnected) return Refuse(FI_EISCONN, "the endpoint is connected");
  if (state_ != State::kIdle) return Refuse(FI_EOPBADSTATE, "an endpoint connects only once");
  other_end_ = listener;
  data_.assign(data.data(), data.data() + data.size());
  if (!IsName(listener)) {
    endpoint_.Connect(listener, data).OrThrow();
    state_ = State::kConnecting;
  } else if (EndpointName(listener).empty()) {
    return Refuse(FI_EINVAL, "the address names no endpoint: give a service");
  } else {
    state_ = State::kResolving;
    give_up_ = Clock::now() + domain_.settings().resolve_timeout;
    Dial();
  }
  queue_.wait_object().Wake();  // A sleeping thread has to arm again, to watch this connection too.
  return 0;
}

void FiConnection::Dial() {
  const Result<Address> address = ResolveAddress(domain_.library(), other_end_);
  if (!address.ok() && MayAppear(address.status()) && Clock::now() < give_up_) {
    next_attempt_ = Clock::now() + kRetryInterval;
    return;
  }
  state_ = State::kConnecting;
  const Status status = address.ok() ? endpoint_.Connect(*address, data_) : address.status();
  if (!status.ok()) Fail(status, {});
}

int FiConnection::Accept(const ConnectionRequest& request, ConstBuffer data) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kIdle) return Refuse(FI_EOPBADSTATE, "an endpoint connects only once");
  endpoint_.Accept(request, data).OrThrow();
  other_end_ = request.from;
  state_ = State::kConnecting;
  queue_.wait_object().Wake();
  return 0;
}

int FiConnection::Shutdown() {
  {
    const std::lock_guard lock(mutex_);
    if (state_ == State::kIdle) return Refuse(FI_ENOTCONN, "the endpoint is not connected");
    if (state_ != State::kEnded) End();
  }
  // Shutdown may wait for the gateway, and the event queue's readers must not wait for that.
  if (const Status status = endpoint_.Shutdown(); !status.ok()) LogInfo(status.message());
  return 0;
}

int FiConnection::GetPeer(void* address, size_t* size) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kIdle) return -FI_ENOTCONN;
  return StoreAddress(other_end_, address, size);
}

int FiConnection::Await() {
  const std::lock_guard lock(mutex_);
  Advance();
  if (state_ == State::kConnected) return 0;
  if (state_ == State::kResolving || state_ == State::kConnecting) return -FI_EAGAIN;
  return Refuse(FI_ENOTCONN, "the endpoint is not connected");
}

void FiConnection::Advance() {
  if (state_ == State::kResolving && Clock::now() >= next_attempt_) Dial();
  while (const std::optional<Event> event = events_.Poll()) Handle(*event);
}

void FiConnection::Handle(const Event& event) {
  if (state_ == State::kEnded) return;
  if (event.kind == Event::Kind::kConnected) {
    state_ = State::kConnected;
    other_end_ = event.address;
    peer_ = event.peer;
    Tell(Notice::OfConnection(FI_CONNECTED, descriptor_, nullptr, event.data));
  } else if (event.kind == Event::Kind::kConnectFailed) {
    Fail(event.status, event.data);
  } else if (event.kind == Event::Kind::kDisconnected) {
    End();
  }
}

// Each end gets one FI_SHUTDOWN, whichever of them began it.
void FiConnection::End() {
  state_ = State::kEnded;
  peer_ = kAnyPeer;
  Tell(Notice::OfConnection(FI_SHUTDOWN, descriptor_, nullptr, {}));
}

void FiConnection::Fail(const Status& status, std::span<const std::byte> data) {
  state_ = State::kEnded;
  const ErrorCode code = status.code();
  const bool nobody_there = code == ErrorCode::kNotFound || code == ErrorCode::kPeerGone;
  Notice notice = Notice::Failed(descriptor_, descriptor_->context, 0,
                                 nobody_there ? FI_ECONNREFUSED : ErrorNumber(code), status);
  notice.connection = descriptor_;
  if (code == ErrorCode::kRejected) {
    notice.bytes.assign(reinterpret_cast<const char*>(data.data()), data.size());
  }
  Tell(std::move(notice));
}

void FiConnection::Tell(Notice notice) {
  notices_.push_back(std::move(notice));
  queue_.wait_object().Wake();
}

std::optional<Notice> FiConnection::NextNotice() {
  const std::lock_guard lock(mutex_);
  Advance();
  if (notices_.empty()) return std::nullopt;
  Notice notice = std::move(notices_.front());
  notices_.pop_front();
  return notice;
}

bool FiConnection::Arm(WaitObject& wait) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kResolving) wait.WakeAfter(kRetryInterval);
  if (state_ == State::kEnded) watch_.Stop();
  return notices_.empty() && (state_ == State::kEnded || watch_.Arm(wait, events_));
}

}  // namespace weft::fi
