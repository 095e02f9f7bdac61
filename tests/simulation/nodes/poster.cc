#include "tests/simulation/nodes/poster.h"

#include <sys/epoll.h>

namespace weft::simulation {
namespace {

constexpr uint32_t kQueueSize = 1024;

}  // namespace

Poster::Poster(Node& node, const DomainName& name, Duration pause)
    : tenant_(name.domain, node.address(), name.fabric, node.NextShard()),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  tenant_.domain = name.domain;
  regions_.Add(tenant_.region);
  endpoint_ = std::make_unique<EndpointCore>(EndpointSettings{.name = tenant_.name,
                                                              .address = tenant_.address,
                                                              .send_queue_size = kQueueSize,
                                                              .receive_queue_size = kQueueSize,
                                                              .max_unexpected_bytes = 64 * kMiB,
                                                              .max_unexpected_messages = 1 << 20},
                                             EndpointResources{.uplink = tenant_.uplink.get(),
                                                               .uplink_fd = tenant_.uplink_fd.get(),
                                                               .doorbell = tenant_.doorbell.get(),
                                                               .epoll = epoll_.get(),
                                                               .mailbox = &*tenant_.mailbox,
                                                               .regions = &regions_,
                                                               .registrations = &registrations_});
  node.Admit(tenant_);
  while (!tenant_.attached) World::Get().Sleep(milliseconds(1));
  World::Get().Spawn([this, pause] { Run(pause); });
}

void Poster::Meet(const Poster& other) {
  peer_ = endpoint_->AddPeer(other.tenant_.address, other.tenant_.name).OrThrow();
  peers_region_ = other.tenant_.UnmappedRegion();
}

void Poster::Send(ConstBytes message) { endpoint_->Send(peer_, message, {}, nullptr).OrThrow(); }

void Poster::Receive(MutableBytes buffer) { endpoint_->Receive(buffer, {}, nullptr).OrThrow(); }

RmaTarget Poster::TargetOf(std::span<const RemoteRange> ranges) const {
  RmaTarget target{.ranges = ranges, .is_list = ranges.size() > 1};
  if (ranges.front().key == 0) {
    target.region = &peers_region_;
  } else {
    target.peer = peer_;
  }
  return target;
}

void Poster::Read(std::span<const RemoteRange> ranges, MutableBytes into) {
  endpoint_->Read(TargetOf(ranges), into, {}).OrThrow();
}

void Poster::Write(std::span<const RemoteRange> ranges, ConstBytes from, bool with_data) {
  const RmaOptions options = with_data ? RmaOptions{.data = 1, .notify = peer_} : RmaOptions();
  endpoint_->Write(TargetOf(ranges), from, options).OrThrow();
}

uint64_t Poster::Grant() {
  const GrantOptions options{.size = tenant_.region->size, .access = Access::kReadWrite};
  return endpoint_->Grant(*tenant_.region, options).OrThrow();
}

void Poster::Run(Duration pause) {
  for (Completion completions[64];; World::Get().Sleep(pause)) {
    const size_t count = endpoint_->loop().PollAlone(endpoint_->own_queue(), completions);
    for (const Completion& completion : std::span(completions, count)) {
      Require(completion.status.ok(), tenant_.name, ": ", completion.status.ToString());
      on_completion(completion);
    }
  }
}

}  // namespace weft::simulation
