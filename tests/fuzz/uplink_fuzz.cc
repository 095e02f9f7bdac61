// Plays an endpoint that writes anything to a real poller. An input is an OfferedRange, then for
// each record a kind and a chunk. The poller never dials, so the addresses in an input get no
// traffic.
#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/atomics.h"
#include "dataplane/formats/list_records.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/node.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

constexpr FabricId kFabric = 1;
constexpr FabricId kOtherFabric = 2;
constexpr EndpointId kEndpoint = 7;
constexpr RegionKey kReadKey = 0x10;
constexpr RegionKey kWriteKey = 0x11;
constexpr RegionKey kForeignReadKey = 0x12;
constexpr RegionKey kForeignWriteKey = 0x13;
constexpr uint64_t kOfferKey = 0x20;
constexpr uint64_t kGrantKey = kGrantKeyBits | 0x21;
constexpr size_t kRegionSize = 4 * kKiB;
// These two stand for numbers that an input cannot know.
constexpr RouteId kOwnRoute = 0x74756f72;
constexpr uint64_t kOwnSession = 0x6e6f6973736573;
constexpr size_t kMaxRecordSize = 16 * kKiB;
constexpr Duration kPatience = std::chrono::seconds(20);

struct OfferedRange {
  RegionKey region = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

std::shared_ptr<const Mapping> NewMemory(uint64_t size) {
  const UniqueFd file = CreateSealedMemory("fuzz", size).OrThrow();
  return std::make_shared<const Mapping>(Mapping::Map(file.get(), size).OrThrow());
}

// One range, and its operand.
std::string AtomicTail(uint64_t key) { return Pack(RemoteRange{0, 8, key}, uint64_t{1}); }

class Gateway {
 public:
  Gateway() {
    poller->SetFabric({.id = kFabric, .name = "ours"});
    poller->SetFabric({.id = kOtherFabric, .name = "other"});
    AddRegion(kFabric, kReadKey, kWriteKey, own_);
    AddRegion(kOtherFabric, kForeignReadKey, kForeignWriteKey, foreign_);
    std::ranges::generate(secret_, std::mt19937_64());
    std::memcpy(foreign_->data(), secret_.data(), kRegionSize);
    poller->Serve();
  }

  // Nothing of the other fabric was written, or read into ours.
  void CheckIsolation() const {
    WEFT_CHECK(std::memcmp(foreign_->data(), secret_.data(), kRegionSize) == 0 &&
               std::memcmp(own_->data(), secret_.data(), kRegionSize) != 0);
    std::memset(own_->data(), 0, kRegionSize);
  }

  const std::unique_ptr<Node> poller = Node::Create({.listen = IpPort::Parse("127.0.0.1:0").value(),
                                                     .spin_time = {},
                                                     .devices = {.excludes = false}})
                                           .OrThrow();

 private:
  void AddRegion(FabricId fabric, RegionKey read_key, RegionKey write_key,
                 const std::shared_ptr<const Mapping>& memory) const {
    poller
        ->AddRegion({.fabric = fabric,
                     .domain = "d",
                     .read_key = read_key,
                     .write_key = write_key,
                     .mapping = memory,
                     .size = kRegionSize})
        .OrThrow();
  }

  std::array<uint64_t, kRegionSize / sizeof(uint64_t)> secret_;
  const std::shared_ptr<const Mapping> own_ = NewMemory(kRegionSize);
  const std::shared_ptr<const Mapping> foreign_ = NewMemory(kRegionSize);
};

// Replaces each aligned `placeholder`.
template <WireStruct T>
void FillIn(std::vector<std::byte>& payload, T placeholder, T value) {
  for (size_t at = 0; at + sizeof value <= payload.size(); at += sizeof value) {
    if (std::memcmp(&payload[at], &placeholder, sizeof value) == 0) {
      std::memcpy(&payload[at], &value, sizeof value);
    }
  }
}

// Attached, with an offer, a grant, a route to its own node and a session for atomics.
class Client {
 public:
  Client(Node& poller, const OfferedRange& range) {
    Publish(layout_.loan(kOfferKey), range, kOfferKey);
    GrantSlot& grant = layout_.grant(kGrantKey);
    grant.expiry = INT64_MAX;
    grant.access = Access::kReadWrite;
    Publish(grant, range, kGrantKey);
    KeepRecord(poller.advertised_address());
    auto [ours, theirs] = CreateSocketPair().OrThrow();
    doorbell_ = std::move(ours);
    poller
        .AddEndpoint(
            {.fabric = kFabric, .id = kEndpoint, .uplink = memory_, .doorbell = std::move(theirs)})
        .OrThrow();

    WEFT_CHECK(up_.Write(UplinkKind::kOpenRoute, RouteRequest{poller.advertised_address()}));
    route_ = Await<RouteNotice>(UplinkKind::kRouteUp).route;
    const std::string tail = AtomicTail(kWriteKey);
    WEFT_CHECK(up_.Write(UplinkKind::kAtomic, AtomicCommand{.route = route_, .ranges = 1},
                         std::as_bytes(std::span(tail))));
    session_ = Await<AtomicResult>(UplinkKind::kAtomicDone).session;
  }

  void Write(uint8_t kind, std::vector<std::byte> payload) {
    if (kind == 0 || payload.size() > kMaxRecordSize) return;
    std::byte* room = up_.Reserve(payload.size());
    if (room == nullptr) return;
    FillIn(payload, kOwnRoute, route_);
    FillIn(payload, kOwnSession, session_);
    CopyBytes(room, payload.data(), payload.size());
    up_.Commit(kind, payload.size());
  }

  void Ring() { Doorbell(&layout_.header().gateway_sleep_flag, doorbell_.get()).RingIfAsleep(); }

 private:
  // Leaves a record for itself in the outbox, in blocks that are not neighbours.
  void KeepRecord(const IpPort& gateway) {
    constexpr uint32_t kBlockBytes = OutboxLayout::kBlockBytes;
    const OutboxLayout outbox = layout_.outbox();
    const OutboxRecord record{.size = kBlockBytes};
    std::memcpy(outbox.rest_of_block(0).data(), &record, sizeof record);
    outbox.link(0) = 2;
    outbox.slot(0).gateway = gateway;
    outbox.slot(0).back = OutboxPlace{2 * kBlockBytes + sizeof record, 1};
    outbox.slot(0).peer = kEndpoint;
  }

  template <typename Slot>
  static void Publish(Slot& slot, const OfferedRange& range, uint64_t key) {
    slot.region = range.region;
    slot.offset = range.offset;
    slot.length = range.length;
    slot.key = key;
  }

  template <WireStruct T>
  T Await(UplinkKind kind) {
    Ring();
    for (RingRecord record;; std::this_thread::yield()) {
      if (down_.Peek(record) != RingReader::Peeked::kRecord) continue;
      down_.Pop(record);
      T answer;
      if (static_cast<UplinkKind>(record.kind) == kind && Take(record.payload, answer))
        return answer;
    }
  }

  const std::shared_ptr<const Mapping> memory_ = NewMemory(UplinkLayout::kFileBytes);
  const UplinkLayout layout_{*memory_};
  RingWriter up_{layout_.up_ring()};
  RingReader down_{layout_.down_ring()};
  UniqueFd doorbell_;
  RouteId route_ = 0;
  uint64_t session_ = 0;
};

template <WireStruct T>
std::string Record(UplinkKind kind, const T& head, const std::string& tail = "") {
  return Pack(kind) + Chunk(Pack(head) + tail);
}

}  // namespace

std::vector<std::string> Seeds() {
  const ChannelHeader channel{.route = kOwnRoute, .peer = kEndpoint};
  const auto pull = [](EndpointId endpoint, uint64_t from, RegionKey to) {
    return Record(UplinkKind::kPull, CopyCommand{.id = 1,
                                                 .route = kOwnRoute,
                                                 .length = kRegionSize,
                                                 .local_key = to,
                                                 .remote_endpoint = endpoint,
                                                 .remote_key = from});
  };
  const auto write = [](RegionKey key) {
    return Record(UplinkKind::kWrite, WriteCommand{.id = 2, .route = kOwnRoute, .remote_key = key},
                  "bytes");
  };
  const std::string push = Record(UplinkKind::kPush, CopyCommand{.id = 3,
                                                                 .route = kOwnRoute,
                                                                 .length = 100,
                                                                 .local_key = kOfferKey,
                                                                 .remote_key = kWriteKey});
  const auto atomic = [](uint64_t serial, EndpointId endpoint, uint64_t key) {
    const AtomicCommand command{.id = 5 + serial,
                                .route = kOwnRoute,
                                .spec = {.fetches = 1},
                                .ranges = 1,
                                .remote_endpoint = endpoint,
                                .session = kOwnSession,
                                .serial = serial};
    return Record(UplinkKind::kAtomic, command, AtomicTail(key));
  };
  // The source's second stride runs downwards, and the lists come in two records.
  const std::string lists =
      Record(UplinkKind::kList, ListHeader{.source_strides = 2, .destination_strides = 1},
             Pack(Stride{0, 8, 64, 4})) +
      Record(UplinkKind::kList,
             ListHeader{.source_strides = 2, .destination_strides = 1, .first = 1},
             Pack(Stride{900, 16, ~uint64_t{99}, 2}, Stride{5, 2, 3, 32}));
  const auto listed = [&](UplinkKind kind, uint64_t local, EndpointId endpoint, uint64_t remote) {
    return lists + Record(kind, CopyCommand{.id = 9,
                                            .route = kOwnRoute,
                                            .has_lists = 1,
                                            .length = 64,
                                            .local_key = local,
                                            .remote_endpoint = endpoint,
                                            .remote_key = remote,
                                            .remote_extent = kRegionSize});
  };
  std::vector<std::string> seeds = {
      listed(UplinkKind::kPull, kWriteKey, kEndpoint, kGrantKey) +
          listed(UplinkKind::kPull, kStagingKey, 0, kForeignReadKey),
      listed(UplinkKind::kPush, kOfferKey, 0, kWriteKey) +
          listed(UplinkKind::kPush, kOfferKey, 0, kForeignWriteKey),
      Record(UplinkKind::kWrite,
             WriteCommand{.id = 2, .route = kOwnRoute, .strides = 1, .remote_key = kWriteKey},
             Pack(Stride{1, 2, 7, 3}) + "spread"),
      Record(UplinkKind::kLease, LeaseAhead{.route = kOwnRoute, .loan = kOfferKey, .length = 100}),
      Record(
          UplinkKind::kPush,
          CopyCommand{
              .route = kOwnRoute, .length = 100, .local_key = kOfferKey, .remote_key = kWriteKey},
          Pack(EarlyNotice{.target = kEndpoint, .id = 1, .length = 100, .has_data = 1})),
      atomic(0, 0, kWriteKey) + atomic(1, kEndpoint, kGrantKey) + atomic(2, 0, kForeignWriteKey),
      pull(kEndpoint, kGrantKey, kStagingKey),
      Record(UplinkKind::kData, channel, "data") + Record(UplinkKind::kSignal, channel) +
          Record(UplinkKind::kFlush, channel),
      Record(UplinkKind::kKept, channel, Pack(KeptRecord{})),
      Record(UplinkKind::kOpenRoute, RouteRequest{IpPort::Parse("127.0.0.1:1").value()}),
      pull(0, kReadKey, kStagingKey) + pull(kEndpoint, kOfferKey, kWriteKey),
      pull(0, kForeignReadKey, kWriteKey) + pull(0, kReadKey, kForeignWriteKey),
      write(kWriteKey) + write(kReadKey) + write(kForeignWriteKey),
      push + Record(UplinkKind::kCancel, CommandId{3}) + Record(UplinkKind::kFence, CommandId{4}),
  };
  for (std::string& seed : seeds) seed.insert(0, Pack(OfferedRange{kWriteKey, 0, kRegionSize}));
  return seeds;
}

void Run(ConstBytes input) {
  static Gateway gateway;
  Node& poller = *gateway.poller;
  OfferedRange range;
  if (!Take(input, range)) return;

  Client client(poller, range);
  for (uint8_t kind = 0; Take(input, kind);) client.Write(kind, TakeChunk(input));
  client.Ring();

  // The poller must go on serving others, and has had some passes for the records by then.
  WEFT_CHECK(poller.Ping(kOtherFabric, poller.advertised_address(), kPatience).ok());
  poller.RemoveEndpoint(kEndpoint);
  gateway.CheckIsolation();
}

}  // namespace weft::fuzz
