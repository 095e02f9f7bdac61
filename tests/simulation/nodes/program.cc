#include "tests/simulation/nodes/program.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "dataplane/library/endpoint/endpoint_core.h"
#include "tests/simulation/nodes/audit.h"
#include "tests/simulation/nodes/gateway_process.h"
#include "tests/simulation/nodes/sandbox.h"

namespace weft::simulation {
namespace {

constexpr uint64_t kSmallBytes = 12 * kKiB;  // Past the inline threshold.
constexpr uint64_t kLongestFlood = 400;      // Past the wrap of sequence numbers.
constexpr uint64_t kLongestVisit = 64;       // Past the room for injects.
constexpr Duration kWaitForARound = milliseconds(20);
constexpr Duration kIdleWait = milliseconds(200);

template <typename Range>
auto& AnyOf(Range& range) {
  return range[World::Get().Below(range.size())];
}

// The first range has the window's first key, so that the whole fails once that is withdrawn.
std::vector<RemoteRange> RangesOf(const Entry& entry) {
  const Window& window = *entry.window;
  const bool two_keys = window.other_key != 0 && World::Get().OneIn(4);
  std::vector<RemoteRange> ranges;
  for (const auto& [offset, size] : entry.remote.pieces) {
    const bool other = two_keys && !ranges.empty() && World::Get().OneIn(2);
    ranges.push_back(
        {window.base + entry.offset + offset, size, other ? window.other_key : window.key});
  }
  return ranges;
}

// Its outcome is unknown, so a program would write the same range again. Nothing of the first write
// may land over the second. One with data is left alone, since its peer may yet look for its bytes.
bool IsToBeRewritten(const Entry& entry) {
  const bool gives_up = entry.rewrites && World::Get().OneIn(4);
  return entry.operation == Operation::kWrite && !entry.has_data && !gives_up &&
         (entry.aborted || entry.error == ErrorCode::kPeerUnreachable ||
          entry.error == ErrorCode::kGatewayUnavailable);
}

// Calls post(buffers) with the entry's local pieces.
template <typename Void, typename Post>
Status WithBuffers(const Entry& entry, Post post) {
  if (entry.local.stride) return post(BasicStridedBuffer<Void>{entry.buffer, *entry.local.stride});
  std::vector<BasicBuffer<Void>> buffers;
  for (const auto& [offset, size] : entry.local.pieces) {
    buffers.emplace_back(entry.buffer.data() + offset, size);
  }
  return post(buffers);
}

}  // namespace

Program::Program(const std::string& program_name, Node& node, FabricId fabric, Cast& cast,
                 Program* receiver)
    : Party{.name = program_name, .shared_memory = cast.direct_local ? &node : nullptr},
      node_(node),
      cast_(cast),
      receiver_(receiver),
      tenant_(program_name, node.address(), fabric, World::Get().Below(cast.shard_numbers)),
      unmapped_region_(tenant_.UnmappedRegion()),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      fiber_(World::Get().Spawn([this] { Run(); })),
      free_private_(TakeBlock(kLargestBlock)),
      free_in_region_(tenant_.region->memory.bytes()) {
  tenant_.on_lost_with_gateway = [this] { lost_with_gateway = true; };
}

Program::~Program() = default;

void Program::Doom(Fate fate) {
  fate_ = fate;
  World::Get().Wake(fiber_);
}

Duration Program::CloseWindowSoon(const void* address) {
  for (const auto& [window, registrations] : revocable_) {
    const std::byte* start = window->bytes.data();
    if (gone || address < start || address >= start + window->used) continue;
    window_to_close_ = window;
    return std::max<Duration>(next_act_ - World::Get().now(), microseconds(1));
  }
  return {};
}

void Program::Audit() const {
  cast_.ledger.RequireAllEnded(*this);
  AuditEndpoint(*endpoint_);
}

void Program::CheckTouch(ConstBytes bytes) const {
  Require(!tenant_.removed || !(Overlap(bytes, tenant_.region->memory.bytes()) ||
                                Overlap(bytes, tenant_.uplink->bytes())),
          "a device touched memory of ", name, " after its close was reported");
  if (endpoint_ != nullptr) AuditTouchOfStaging(*endpoint_, bytes);
}

void Program::Run() {
  Open();
  receiver_ != nullptr ? Visit() : Work();
  gone = true;
  World::Get().Note(name + (fate_ == Fate::kClose ? " closes" : " dies"));
  fate_ == Fate::kClose ? Close() : Leave();
  // Its sockets close with it, those that it has yet to take up too.
  endpoint_ = nullptr;
  tenant_.mailbox->Take();
}

void Program::Visit() {
  World& world = World::Get();
  for (uint64_t left = world.Between(1, kLongestVisit); left != 0; --left) {
    Send(*receiver_, world.OneIn(4) ? world.Between(kWord, kMaxInjectBytes) : kMaxInjectBytes,
         false, /*inject=*/left > 1 || world.OneIn(2));
  }
  const Instant give_up = world.now() + kIdleWait;
  while (!unfinished_.empty() && world.now() < give_up) Collect(give_up - world.now());
  fate_ = world.OneIn(2) ? Fate::kDie : Fate::kClose;
}

void Program::Leave() {
  const OutboxState& outbox = UplinkLayout(*tenant_.uplink).outbox().state();
  // A gateway that stopped has saved the outbox as it was then.
  lost_with_gateway |= !node_.Keeps(tenant_) && outbox.taken.load() != outbox.appended.load();
  node_.Dismiss(tenant_);
}

void Program::Work() {
  World& world = World::Get();
  while (!doomed()) {
    if (busy_for_ != Duration()) world.Sleep(std::exchange(busy_for_, {}));
    FollowPhase();
    const bool working = phase_ == Cast::Phase::kWorking;
    if (working && world.now() >= next_act_) {
      const auto wanted = std::ranges::find(revocable_, window_to_close_, &Opened::window);
      if (wanted != revocable_.end()) ReplaceWindow(*wanted);
      for (const uint64_t id : std::exchange(failed_writes_, {})) Rewrite(cast_.ledger.at(id));
      const bool acts = cast_.acts_left != 0;
      if (acts) {
        --cast_.acts_left;
        Act();
      }
      next_act_ =
          world.now() + (acts ? world.Between(cast_.pause / 256, cast_.pause) : kWaitForARound);
    }
    if (phase_ != Cast::Phase::kResting) KeepReceivesPosted();
    if (!doomed()) Collect(working ? next_act_ - world.now() : kIdleWait);
  }
}

void Program::Open() {
  World& world = World::Get();
  regions_.Add(tenant_.region);
  const auto queue_size = static_cast<uint32_t>(world.Between(32, 1024));
  endpoint_ = std::make_unique<EndpointCore>(
      EndpointSettings{.name = name,
                       .address = tenant_.address,
                       .send_queue_size = queue_size,
                       .receive_queue_size = 1024,
                       .max_unexpected_bytes = uint64_t{cast_.max_unexpected_messages} * kKiB,
                       .max_unexpected_messages = cast_.max_unexpected_messages,
                       .ordered = world.OneIn(8),
                       .direct_local = cast_.direct_local},
      EndpointResources{.uplink = tenant_.uplink.get(),
                        .uplink_fd = tenant_.uplink_fd.get(),
                        .doorbell = tenant_.doorbell.get(),
                        .epoll = epoll_.get(),
                        .mailbox = &*tenant_.mailbox,
                        .regions = &regions_,
                        .registrations = &registrations_,
                        .ask_for_introduction = [this](EndpointId to) {
                          World::Get().After(microseconds(200),
                                             [this, to] { node_.Introduce(tenant_, to); });
                        }});
  node_.Admit(tenant_);
  while (!tenant_.attached) world.Sleep(milliseconds(5));
  cast_.programs.push_back(this);
  for (int i = 0; i < 3; ++i) OpenWindow();
}

void Program::Close() {
  World& world = World::Get();
  const Duration linger = world.OneIn(4) ? world.Between(milliseconds(1), seconds(2)) : Duration();
  flushed = endpoint_->Shutdown(linger, true).ok() && linger != Duration();
  // Without a linger, a close waits for a gateway for as long as the timeouts allow.
  Require(node_.Keeps(tenant_) || endpoint_->CheckHandedOver().ok() || linger != Duration() ||
              cast_.ledger.a_node_stayed_away,
          name, " closed with its messages in no gateway's care");
  Leave();
  while (!tenant_.removed) world.Sleep(milliseconds(5));
  endpoint_->loop().Disconnect({ErrorCode::kClosed, name + " is closed"});
  endpoint_->loop().Progress();
  while (Collect({}) != 0) continue;
  cast_.ledger.RequireAllEnded(*this);
}

size_t Program::Collect(Duration timeout) {
  Completion completions[16];
  const size_t count = timeout > Duration()
                           ? endpoint_->own_queue().Wait(completions, timeout)
                           : endpoint_->loop().PollAlone(endpoint_->own_queue(), completions);
  for (const Completion& completion : std::span(completions, count)) {
    if (completion.operation >= Operation::kRemoteRead) {
      cast_.ledger.Notify(*this, completion);
      continue;
    }
    const Party* from = nullptr;
    if (completion.operation == Operation::kReceive && completion.peer != kAnyPeer) {
      const Address address = endpoint_->Describe(completion.peer).OrThrow().address;
      for (const Program* program : cast_.programs) {
        if (program->tenant_.address.ToPublic() == address) from = program;
      }
    }
    const Entry& entry = cast_.ledger.Complete(*this, completion, from);
    std::erase(unfinished_, entry.id);
    if (IsToBeRewritten(entry)) failed_writes_.push_back(entry.id);
  }
  if (count != 0 && tenant_.attached) {
    AuditLoans(*endpoint_,
               cast_.gateways.at(node_.address())->shard(ShardOf(tenant_.address.endpoint)));
  }
  return count;
}

void Program::FollowPhase() {
  if (std::exchange(phase_, cast_.phase) == cast_.phase) return;
  if (phase_ == Cast::Phase::kRollCall) {
    for (Program* program : cast_.programs) {
      if (!program->gone) Send(*program, kSmallBytes, false);
    }
  } else if (phase_ == Cast::Phase::kResting) {
    for (const uint64_t id : unfinished_) Cancel(id);
  }
}

void Program::Act() {
  World& world = World::Get();
  Program* other = AnyOf(cast_.programs);
  if (other->gone) other = AnyOf(cast_.programs);
  const uint64_t dice = world.Below(100);
  if (dice < 28) {
    Send(*other, world.Between(kWord, kSmallBytes + kKiB), false);  // The longest are truncated.
  } else if (dice < 36) {
    Send(*other, cast_.LargeSize(8 * kKiB), true);
  } else if (dice < 37) {
    for (uint64_t left = world.Between(25, kLongestFlood); left != 0; --left) {
      Send(*other, world.Between(kWord, kKiB), false);
    }
  } else if (dice < 40) {
    Receive(world.OneIn(2), false, other);
  } else if (dice < 80) {
    for (uint64_t left = world.Between(1, 4); left != 0; --left) Reach(*other);
  } else if (dice < 88) {
    if (!unfinished_.empty()) Cancel(world.OneIn(2) ? unfinished_.back() : AnyOf(unfinished_));
  } else if (dice < 98) {
    ReplaceWindow(AnyOf(revocable_));
  } else {
    world.Sleep(world.Between(milliseconds(1), milliseconds(100)));
  }
}

void Program::Send(Program& to, uint64_t size, bool large, bool inject) {
  World& world = World::Get();
  Entry entry = NewEntry(Operation::kSend, &to, size);
  entry.large = large;
  entry.tagged = large || world.OneIn(2);
  entry.silent = size <= kMaxInjectBytes && (inject || world.OneIn(4));
  entry.fenced = !inject && world.OneIn(32);
  if (!entry.silent && world.OneIn(2)) entry.level = static_cast<CompletionLevel>(world.Below(3));
  FillPattern(entry.buffer, entry.id);
  SendOptions options{
      .context = entry.id, .inject = entry.silent, .fence = entry.fenced, .level = entry.level};
  if (entry.tagged) options.tag = entry.id << 1 | (large ? 1 : 0);
  const Peer peer = PeerOf(to);
  // An inject may wait for its channel, and other programs make entries meanwhile.
  if (entry.silent) cast_.ledger.Accept(entry);
  const bool sent = endpoint_->TrySend(peer, entry.buffer, options);
  Record(entry, sent ? Status() : endpoint_->Send(peer, entry.buffer, options, nullptr));
  if (entry.silent) Wipe(entry.buffer);
}

void Program::Receive(bool tagged, bool large, Program* from) {
  const uint64_t room = large && World::Get().OneIn(4) ? cast_.LargeSize(kWord) : cast_.large_bytes;
  Entry entry = NewEntry(Operation::kReceive, from, large ? room : kSmallBytes);
  entry.tagged = tagged;
  entry.large = large;
  ReceiveOptions options{.from = from != nullptr ? PeerOf(*from) : kAnyPeer, .context = entry.id};
  if (tagged) {
    options.tag = large ? 1 : 0;
    options.ignore = ~uint64_t{1};
  }
  const bool posted = endpoint_->TryReceive(entry.buffer, options);
  Record(entry, posted ? Status() : endpoint_->Receive(entry.buffer, options, nullptr));
}

void Program::KeepReceivesPosted() {
  for (const auto& [tagged, large] : {std::pair(false, false), {true, false}, {true, true}}) {
    const auto is_such = [this, kind = std::pair(tagged, large)](uint64_t id) {
      const Entry& entry = cast_.ledger.at(id);
      return entry.operation == Operation::kReceive && entry.peer == nullptr &&
             std::pair(entry.tagged, entry.large) == kind;
    };
    for (auto posted = std::ranges::count_if(unfinished_, is_such); posted < (large ? 2 : 4);
         ++posted) {
      Receive(tagged, large, nullptr);
    }
  }
}

void Program::Reach(Program& owner) {
  World& world = World::Get();
  constexpr std::array kOperations = {Operation::kRead,   Operation::kRead,
                                      Operation::kWrite,  Operation::kWrite,
                                      Operation::kAtomic, Operation::kFetchAtomic};
  Window* window = world.OneIn(4) ? owner.windows_.back() : AnyOf(owner.windows_);
  for (int tries = world.OneIn(8) ? 0 : 3; tries != 0 && window->withdrawn; --tries) {
    window = AnyOf(owner.windows_);
  }
  const Operation operation = window->expires ? Operation::kRead : AnyOf(kOperations);
  const bool atomic = operation >= Operation::kAtomic;
  const bool large = cast_.favours_reads ? !world.OneIn(4) : world.OneIn(4);
  const uint64_t size =
      atomic ? 2 * kWord : (large ? cast_.LargeSize(1) : world.Between(1, kSmallBytes));
  if (window->used + size > window->bytes.size()) return;

  Entry entry = NewEntry(operation, &owner, size);
  entry.window = window;
  entry.offset = std::exchange(window->used, RoundUp(window->used + size, kWord));
  entry.too_late = window->withdrawn;
  entry.has_data = !atomic && world.Below(3) < (operation == Operation::kWrite ? 2U : 1U);
  std::tie(entry.local, entry.remote) = !atomic && world.OneIn(2)
                                            ? Layout::RandomPair(size)
                                            : std::pair(Layout::Whole(size), Layout::Whole(size));
  if (operation != Operation::kRead) {
    entry.local.Fill(entry.buffer, entry.id);
  } else if (!window->closed) {
    entry.remote.Fill(window->bytes.subspan(entry.offset, size), entry.id);
  }
  Record(entry, Post(entry, owner));
}

void Program::Rewrite(const Entry& failed) {
  const auto& owner = static_cast<const Program&>(*failed.peer);
  Entry entry = NewEntry(Operation::kWrite, &owner, failed.buffer.size());
  entry.window = failed.window;
  entry.offset = failed.offset;
  entry.local = failed.local;
  entry.remote = failed.remote;
  entry.too_late = failed.window->closed;
  entry.rewrites = true;
  entry.local.Fill(entry.buffer, entry.id);
  Record(entry, Post(entry, owner));
}

Status Program::Post(const Entry& entry, const Program& owner) {
  const Window& window = *entry.window;
  std::vector<RemoteRange> ranges = RangesOf(entry);
  std::optional<Stride> stride = entry.remote.stride;
  if (stride) {
    stride->start = ranges[0].address;
    ranges.resize(1);
  }
  const bool maps = &owner == this || (&owner.node_ == &node_ && cast_.same_domain);
  const std::shared_ptr<const RegionHandle> region =
      maps ? owner.tenant_.region : owner.unmapped_region_;
  RmaTarget target{
      .ranges = ranges, .is_list = ranges.size() > 1, .stride = stride ? &*stride : nullptr};
  if (window.kind == Window::Kind::kRegion) {
    target.region = &region;
  } else {
    target.peer = PeerOf(owner);
  }
  RmaOptions options{.context = entry.id, .fence = World::Get().OneIn(32)};
  if (entry.has_data) {
    options.data = entry.id;
    options.notify = PeerOf(owner);
  }
  if (entry.operation == Operation::kRead) {
    return WithBuffers<void>(
        entry, [&](const Buffers& into) { return endpoint_->Read(target, into, options); });
  }
  if (entry.operation == Operation::kWrite) {
    return WithBuffers<const void>(
        entry, [&](const ConstBuffers& from) { return endpoint_->Write(target, from, options); });
  }
  AtomicRequest sum{.operand = entry.buffer.first(kWord)};
  if (entry.operation == Operation::kFetchAtomic) sum.result = entry.buffer.subspan(kWord);
  return endpoint_->Atomic(target, sum, options);
}

void Program::Cancel(uint64_t id) {
  if (endpoint_->Cancel(id).ok()) cast_.ledger.at(id).cancelled = true;
}

void Program::OpenWindow() {
  // One of each kind at first, and then those that can be closed.
  const auto kind =
      static_cast<Window::Kind>(windows_.size() < 3 ? windows_.size() : 1 + World::Get().Below(2));
  const uint64_t size =
      RoundUp(cast_.large_bytes, kWord) * (kind == Window::Kind::kRegion ? cast_.rounds : 4);
  Window& window = cast_.ledger.windows.emplace_back(Window{
      .kind = kind, .owner = this, .bytes = Allocate(size, kind != Window::Kind::kRegistration)});
  windows_.push_back(&window);
  if (kind == Window::Kind::kRegion) {
    window.base = tenant_.region->OffsetOf(window.bytes.data());
  } else if (kind == Window::Kind::kGrant) {
    GrantWindow(window);
  } else {
    const auto add = [&] { return registrations_.Add(window.bytes, {.base = 0}).OrThrow(); };
    const Opened& opened = revocable_.emplace_back(Opened{&window, {add(), add()}});
    window.key = opened.registrations[0]->key;
    window.other_key = opened.registrations[1]->key;
  }
}

void Program::GrantWindow(Window& window) {
  World& world = World::Get();
  GrantOptions options{.offset = tenant_.region->OffsetOf(window.bytes.data()),
                       .size = window.bytes.size(),
                       .access = Access::kReadWrite};
  window.expires = world.OneIn(3);
  const Duration lifetime = world.Between(cast_.pause / 2, 8 * cast_.pause);
  if (window.expires) options.lifetime = lifetime;
  window.key = endpoint_->Grant(*tenant_.region, options).OrThrow();
  window.other_key = endpoint_->Grant(*tenant_.region, options).OrThrow();
  revocable_.push_back({&window, {}});
  if (!window.expires) return;
  world.After(lifetime, [&window] {
    window.withdrawn = true;
    if (!window.closed) Wipe(window.bytes);
  });
}

void Program::ReplaceWindow(Opened& opened) {
  std::swap(opened, revocable_.back());
  const auto [window, registrations] = revocable_.back();
  revocable_.pop_back();
  window->withdrawn = true;
  for (const auto& registration : registrations) registrations_.Remove(*registration);
  if (window->kind == Window::Kind::kGrant) {
    for (const uint64_t key : {window->key, window->other_key}) {
      const Status status = endpoint_->Revoke(key, seconds(60));
      Require(status.ok(), name, " could not revoke a grant: ", status.ToString());
    }
  }
  World::Get().Note(Concat(name, " has withdrawn key ", window->key));
  window->Close();
  OpenWindow();
}

Entry Program::NewEntry(Operation operation, const Program* peer, uint64_t size) {
  return {.id = cast_.ledger.next_id(),
          .operation = operation,
          .party = this,
          .peer = peer,
          .buffer = Allocate(size, World::Get().OneIn(3))};
}

void Program::Record(const Entry& entry, const Status& status) {
  if (entry.silent) cast_.ledger.at(entry.id).error = status.code();
  if (status.ok()) {
    if (entry.silent) return;
    cast_.ledger.Accept(entry);
    unfinished_.push_back(entry.id);
    return;
  }
  const bool full = status.code() == ErrorCode::kTryAgain && phase_ == Cast::Phase::kWorking;
  const bool away = entry.silent && cast_.ledger.a_node_stayed_away &&
                    (status.code() == ErrorCode::kPeerUnreachable ||
                     status.code() == ErrorCode::kGatewayUnavailable);
  const bool lost = status.code() == ErrorCode::kPeerGone && entry.peer->gone;
  Require(full || away || lost, name, " was refused: ", status.ToString());
}

MutableBytes Program::Allocate(uint64_t size, bool in_region) {
  MutableBytes& free = in_region ? free_in_region_ : free_private_;
  Require(RoundUp(size, kWord) <= free.size(), name, " has used up its memory");
  return std::exchange(free, free.subspan(RoundUp(size, kWord))).first(size);
}

Peer Program::PeerOf(const Program& program) {
  return endpoint_->AddPeer(program.tenant_.address, program.name).OrThrow();
}

}  // namespace weft::simulation
