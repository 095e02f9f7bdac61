#include "dataplane/gateway/bulk/rails.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/formats/gateway_messages.h"

namespace weft::gateway {
namespace {

// A queue pair that only serves the reads of peers fails without a sign, so it is looked at.
constexpr Duration kRailCheckInterval = std::chrono::seconds(2);

}  // namespace

Status Rails::Open(const RdmaDevices& devices, const RdmaReaderOptions& options) {
  if (std::ranges::none_of(devices, [](const auto& device) { return device->info().can_read(); })) {
    return {};
  }
  WEFT_ASSIGN_OR_RETURN(reader_, RdmaReader::Create(devices, options, *this));
  next_check_ = {};
  return {};
}

void Rails::Close() {
  reader_.reset();
  next_check_ = kNever;
}

size_t Rails::Poll(Instant now) {
  const size_t work = reader_->Poll(now);
  if (now >= next_check_) {
    next_check_ = now + kRailCheckInterval;
    for (const std::shared_ptr<Port>& port : peers_.links().ports()) {
      if (port->fabric->can_read()) reader_->CheckRails(port->fabric);
    }
  }
  return work;
}

bool Rails::PrepareToSleep(std::vector<pollfd>& sources) {
  if (!is_open()) return true;
  sources.push_back({.fd = reader_->wait_descriptor(), .events = POLLIN});
  return reader_->PrepareToSleep();
}

void Rails::AnnounceTo(PeerGateway& peer) {
  if (peer.reads() == nullptr) return;
  const std::vector<RailAddress> rails = peer.rdma_fabric()->DescribeRails();
  peer.SendSurely(AsBytes(RailsMessage{}), std::as_bytes(std::span(rails)));
}

void Rails::OnRails(PeerGateway& peer, ConstBytes addresses) {
  if (peer.reads() == nullptr) return;
  std::vector<RailAddress> rails;
  for (RailAddress rail; rails.size() < kMaxRails && Take(addresses, rail);) rails.push_back(rail);
  if (!reader_->UpdatePeer(*peer.reads(), rails)) peer.Reconnect("its devices have changed");
}

void Rails::OnRailEvent(const RailEvent& event) {
  const std::string& device = event.fabric->device(event.rail).info().name;
  const std::string_view cause = event.cause.message();
  bool told = false;
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->reads() == nullptr || peer->rdma_fabric().get() != event.fabric) continue;
    if (event.peer != nullptr && peer->reads().get() != event.peer) continue;
    const auto warn = [&, &fabric = peer->fabric().name](const auto&... parts) {
      if (!std::exchange(told, true)) events_.Warn(fabric, Concat(parts...));
    };
    const std::string address = peer->address().ToString();
    switch (event.kind) {
      case RailEvent::Kind::kPathDown:
        warn("reads from gateway ", address, " avoid a path of ", device, ": ", cause);
        break;
      case RailEvent::Kind::kPathUp:
        warn("reads from gateway ", address, " use a path of ", device, " again");
        break;
      case RailEvent::Kind::kPeerFailed:
        peer->Reconnect(Concat("reading from it failed: ", cause));
        break;
      case RailEvent::Kind::kRailFailed:
        warn("rebuilding the queue pair for reads on ", device, ": ", cause);
        break;
      case RailEvent::Kind::kReadRefused:
        warn(device, " refused a read from gateway ", address, ": ", cause);
        break;
      case RailEvent::Kind::kRailRebuilt:
        AnnounceTo(*peer);
        break;
    }
  }
}

}  // namespace weft::gateway
