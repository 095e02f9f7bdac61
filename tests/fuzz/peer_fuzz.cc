// Plays a peer gateway that says anything to a real shard, over a connection on 127.0.0.1. An input
// is a series of steps, each a Step and a chunk. Neither shard dials, so nothing else gets traffic.
#include <sys/epoll.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/gateway/shard/shard.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

using namespace gateway;  // NOLINT(google-build-using-namespace)

constexpr FabricId kFabric = 1;
constexpr FabricId kOtherFabric = 2;
constexpr RegionKey kKey = 0x11;
constexpr RegionKey kForeignKey = 0x13;
constexpr size_t kRegionSize = 4 * kKiB;
// It fills the other fabric's region, and the margins around both.
constexpr std::byte kSecret{0xdd};
constexpr Duration kPassTime = std::chrono::microseconds(100);
constexpr int kMostPasses = 100000;

enum class Step : uint8_t {
  kMessage,  // The chunk is a message.
  kSlice,    // The chunk is a Slice.
};

// Asks for a burst of a pull's bytes, as the transport does.
struct Slice {
  PullSource source;
  uint64_t offset = 0;
  uint16_t size = 0;
  uint16_t piece_size = 0;
  uint32_t reserved = 0;
};

bool IsAllSecret(ConstBytes bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == kSecret; });
}

struct Gateway {
  Gateway() {
    shard.peers().SetFabric({.id = kFabric, .name = "ours"});
    shard.peers().SetFabric({.id = kOtherFabric, .name = "other"});
    shard.Serve();
  }

  const std::unique_ptr<UdpLink> link =
      UdpLink::Open({.listen = *IpPort::Parse("127.0.0.1:0")}).OrThrow();
  const IpPort address = link->local_address();
  CallQueue calls{UniqueFd()};
  Events events{address, [](FabricId /*fabric*/, const RouteAddress& /*peer*/) {}};
  SharedState shared{events};
  Shard shard{*link, {address}, UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shared, calls};
};

class Pair {
 public:
  Pair() {
    const HandshakeOffer offer = player_.shard.OfferHandshake(kFabric, {tested_.address}).OrThrow();
    const HandshakeAnswer answer =
        tested_.shard.AnswerHandshake(now_, kFabric, {player_.address}, offer, nullptr).OrThrow();
    player_.shard.FinishHandshake(now_, kFabric, {tested_.address}, offer, answer, nullptr);
    Settle();
    WEFT_CHECK(to_tested_.up() && to_player_.up());
  }

  void OnMessage(ConstBytes message) {
    if (message.empty() || !to_tested_.up()) return;
    wrote_secret_ |= std::ranges::count(message, kSecret) != 0 ||
                     message[0] == static_cast<std::byte>(MessageType::kAtomic);
    to_tested_.SendSurely(message);
    Settle();
  }

  void OnSlice(const Slice& slice) {
    // The transport checks this much.
    if (!RangeFits(slice.offset, slice.size, slice.source.length) || slice.piece_size == 0) return;
    std::vector<std::byte> burst(slice.size);
    const PullRoom room{slice.offset, slice.size, burst.data(), slice.piece_size, slice.piece_size};
    if (tested_.shard.bulk().sources.Read(to_player_, slice.source, room) != ErrorCode::kOk) return;
    WEFT_CHECK(wrote_secret_ || std::ranges::count(burst, kSecret) == 0);
  }

  // Nothing outside our region was written, and the peer's lists go when it does.
  void Finish() {
    WEFT_CHECK(IsAllSecret(foreign_->bytes()) && IsAllSecret(own_->bytes().subspan(kRegionSize)));
    for (Gateway* gateway : {&tested_, &player_}) gateway->shard.RemoveFabric(now_, kFabric, {});
    WEFT_CHECK(tested_.shard.bulk().lists.all_released());
  }

 private:
  static PeerGateway& Hold(Gateway& from, const Gateway& to) {
    PeerGateway& peer = *from.shard.Reach(kFabric, {to.address}).OrThrow();
    peer.Hold();
    return peer;
  }

  // The mapping goes on beyond the region.
  std::shared_ptr<const Mapping> AddRegion(FabricId fabric, RegionKey key, std::byte content) {
    auto memory =
        std::make_shared<const Mapping>(Mapping::MapSparse(-1, 2 * kRegionSize).OrThrow());
    std::ranges::fill(memory->bytes(), kSecret);
    std::ranges::fill(memory->bytes().first(kRegionSize), content);
    tested_.shard.regions()
        .Add({.fabric = fabric,
              .domain = "d",
              .read_key = key - 1,
              .write_key = key,
              .mapping = memory,
              .size = kRegionSize})
        .OrThrow();
    return memory;
  }

  // No message may keep a shard busy for ever.
  void Settle() {
    for (int pass = 0, quiet = 0; quiet < 4; ++pass, now_ += kPassTime) {
      WEFT_CHECK(pass < kMostPasses);
      quiet = player_.shard.Poll(now_) + tested_.shard.Poll(now_) == 0 ? quiet + 1 : 0;
    }
  }

  Gateway tested_;
  Gateway player_;
  PeerGateway& to_tested_ = Hold(player_, tested_);
  PeerGateway& to_player_ = Hold(tested_, player_);
  const std::shared_ptr<const Mapping> own_ = AddRegion(kFabric, kKey, std::byte{1});
  const std::shared_ptr<const Mapping> foreign_ = AddRegion(kOtherFabric, kForeignKey, kSecret);
  Instant now_ = Now();
  bool wrote_secret_ = false;  // The input may itself have put that byte in our region.
};

std::string Message(const std::string& bytes) { return Pack(Step::kMessage) + Chunk(bytes); }

}  // namespace

std::vector<std::string> Seeds() {
  constexpr RequestId kRequest = 5;
  // The source's second stride runs downwards, and the lists come in two records.
  const ListMessage list{.request = kRequest};
  const std::string lists =
      Message(Pack(list, ListHeader{.source_strides = 2, .destination_strides = 1},
                   Stride{0, 8, 64, 4})) +
      Message(Pack(list, ListHeader{.source_strides = 2, .destination_strides = 1, .first = 1},
                   Stride{kRegionSize - 16, 16, ~uint64_t{99}, 2}, Stride{5, 2, 3, 32}));
  const auto slice = [](RegionKey key, uint8_t is_listed) {
    const PullSource source{.name = {kRegionSource, key, kRequest},
                            .length = 64,
                            .extent = kRegionSize,
                            .is_listed = is_listed};
    return Pack(Step::kSlice) + Chunk(Pack(Slice{source, 3, 61, 10}));
  };
  const auto write = [](RegionKey key) {
    return Message(Pack(WriteMessage{.strides = 1, .request = 1, .key = key, .length = 6},
                        Stride{kRegionSize - 16, 2, 7, 3}) +
                   "spread");
  };
  const std::string push =
      Message(Pack(PushMessage{.has_lists = 1, .request = kRequest, .key = kKey, .length = 64}));
  return {
      lists + slice(kKey, 1) + slice(kForeignKey, 1) +
          Message(Pack(ListDoneMessage{.request = kRequest})) + slice(kKey, 1),
      slice(kKey, 0) + slice(kForeignKey, 0),
      lists + push + Message(Pack(CancelMessage{.request = kRequest})),
      write(kKey) + write(kForeignKey),
      Message(Pack(PushMessage{.request = kRequest, .key = kKey, .length = 64},
                   EarlyNotice{.writer = 1, .target = 2, .id = 3, .length = 64, .is_repeat = 1})),
      Message(
          Pack(LeaseWantedMessage{.source = {.name = {kRegionSource, kKey, 1}, .length = 64}})) +
          Message(Pack(LeaseMessage{.name = {kRegionSource, kKey, 1}, .source_end = 64})) +
          Message(Pack(LeaseUsedMessage{.returned = 1, .name = {kRegionSource, kKey, 1}})) +
          Message(Pack(LeaseRecallMessage{.lease = 1})),
      Message(Pack(PingMessage{.request = 2})) + Message(Pack(ResultMessage{.request = 1})) +
          Message(Pack(TurnWantedMessage{.request = 3, .key = kKey, .length = 64})) +
          Message(Pack(RecordMessage{.source = 1, .destination = 2}) + "data"),
  };
}

void Run(ConstBytes input) {
  static const Status executor = StartExecutor();
  WEFT_CHECK(executor.ok());
  Pair pair;
  for (Step step{}; Take(input, step);) {
    const std::vector<std::byte> chunk = TakeChunk(input);
    ConstBytes bytes(chunk);
    if (step == Step::kMessage) {
      pair.OnMessage(bytes);
    } else if (Slice slice; Take(bytes, slice)) {
      pair.OnSlice(slice);
    }
  }
  pair.Finish();
}

}  // namespace weft::fuzz
