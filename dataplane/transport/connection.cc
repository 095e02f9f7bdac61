#include "dataplane/transport/connection.h"

#include "dataplane/base/check.h"
#include "dataplane/transport/connection_impl.h"

namespace weft {

Connection::Impl::Impl(const ConnectionOptions& options, ConnectionHandler& handler,
                       TransportResources& resources, ConnectionCounters& counters, Instant now)
    : options_(options),
      handler_(handler),
      counters_(counters),
      now_(now),
      heartbeat_at_(After(now, options.heartbeat_interval)),
      last_heard_(now),
      last_acknowledged_(now),
      sender_(resources),
      receiver_(resources),
      puller_(handler, resources, sender_),
      server_(handler, sender_),
      recovery_(*this),
      path_(options.max_datagram_size, /*is_known=*/options.reliable, options.trailer_size) {}

Connection::Connection(const ConnectionOptions& options, ConnectionHandler& handler,
                       TransportResources& resources, ConnectionCounters& counters, Instant now)
    : impl_(std::make_unique<Impl>(options, handler, resources, counters, now)) {}

Connection::~Connection() = default;

bool Connection::SendMessage(ConstBytes head, ConstBytes body) {
  const size_t size = head.size() + body.size();
  WEFT_CHECK(size <= kMaxMessageSize);
  if (static_cast<int64_t>(size) > message_room()) return false;
  impl_->sender_.Append(wire::RecordKind::kMessage, head, body);
  impl_->WakeUp();
  return true;
}

int64_t Connection::message_room() const {
  return impl_->is_open() ? impl_->sender_.message_room() : -1;
}

uint64_t Connection::queued_position() const { return impl_->sender_.queued(); }
uint64_t Connection::acknowledged_position() const { return impl_->sender_.acknowledged(); }

bool Connection::StartPull(PullId id, const PullSource& source) {
  impl_->WakeUp();
  return impl_->is_open() && impl_->puller_.Start(id, source);
}

bool Connection::CancelPull(PullId id) {
  impl_->WakeUp();
  return impl_->puller_.Remove(id);
}

void Connection::ResumePull(PullId id) {
  impl_->WakeUp();
  impl_->puller_.Resume(id);
}

void Connection::Receive(Instant now, const PacketRun& run) { impl_->Receive(now, run); }

void Connection::Transmit(Instant now, Link& link, const LinkAddress& to) {
  impl_->Transmit(now, link, to);
}

Instant Connection::NextDeadline() const {
  return impl_->is_open() ? std::max(impl_->deadline_, impl_->blocked_until_) : kNever;
}

void Connection::SayGoodbye(GoodbyeReason reason, Link& link, const LinkAddress& to) {
  impl_->SayGoodbye(reason, link, to);
}

ConnectionState Connection::state() const { return impl_->state_; }
const ConnectionOptions& Connection::options() const { return impl_->options_; }
Instant Connection::last_heard() const { return impl_->last_heard_; }
Instant Connection::last_acknowledged() const { return impl_->last_acknowledged_; }

}  // namespace weft
