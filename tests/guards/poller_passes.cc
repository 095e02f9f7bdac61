// Two shards on loopback UDP, which one thread advances in turn, so that the same work falls into
// the same passes in every run. It plays their libraries too, outside PollBoth.
//
//   --loop=messages  batches of kBatch records, `depth` at a time
//   --loop=pull      batches of one pull of `size` bytes between regions

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <memory>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/shard/shard.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"

namespace weft::bench {

constexpr FabricId kFabric = 1;
constexpr EndpointId kEndpoint = kShardNumbers;
constexpr RegionKey kReadKey = 3;
constexpr RegionKey kWriteKey = 4;

// A gateway with one endpoint and one region.
class BenchNode {
 public:
  explicit BenchNode(uint64_t region_size) {
    shard_.peers().SetFabric({.id = kFabric, .name = "f"});
    shard_.Serve();
    shard_.regions()
        .Add({.fabric = kFabric,
              .domain = "d",
              .read_key = kReadKey,
              .write_key = kWriteKey,
              .mapping = Map(RegionFileSize(region_size)),
              .size = region_size})
        .OrThrow();
    UniqueFd gateway_doorbell;
    std::tie(doorbell_, gateway_doorbell) = CreateSocketPair().OrThrow();
    layout_.header().library_sleep_flag.SpareWakers();
    auto uplink = shard_.uplinks().Prepare({.fabric = kFabric,
                                            .id = kEndpoint,
                                            .uplink = memory_,
                                            .doorbell = std::move(gateway_doorbell)});
    shard_.uplinks().Add(uplink).OrThrow();
  }

  const IpPort& address() const { return link_->local_address(); }

  // Does what the service does over gRPC.
  void Dial(BenchNode& callee) {
    const HandshakeOffer offer = shard_.OfferHandshake(kFabric, {callee.address()}).OrThrow();
    const HandshakeAnswer answer =
        callee.shard_.AnswerHandshake(Now(), kFabric, {address()}, offer, nullptr).OrThrow();
    shard_.FinishHandshake(Now(), kFabric, {callee.address()}, offer, answer, nullptr);
  }

  size_t Pass() { return shard_.Poll(Now()); }

  template <WireStruct T>
  void Write(UplinkKind kind, const T& head, ConstBytes tail = {}) {
    if (!up_.Write(kind, head, tail)) throw std::runtime_error("the up ring is full");
    Doorbell(&layout_.header().gateway_sleep_flag, doorbell_.get()).RingIfAsleep();
  }

  // The start of the next record of one kind, if one has come. Those before it are dropped.
  template <WireStruct T>
  bool Read(UplinkKind kind, T& head) {
    for (RingRecord record; down_.Peek(record) == RingReader::Peeked::kRecord;) {
      ConstBytes payload = record.payload;
      const bool wanted = record.kind == static_cast<uint8_t>(kind) && Take(payload, head);
      down_.Pop(record);
      down_.Release();
      if (wanted) return true;
    }
    return false;
  }

 private:
  static std::shared_ptr<const Mapping> Map(uint64_t size) {
    const UniqueFd file = CreateSealedMemory("passes", size).OrThrow();
    return std::make_shared<const Mapping>(Mapping::Map(file.get(), size).OrThrow());
  }

  // The socket's buffer sets the window. Any user gets this much under Linux's default limit.
  std::unique_ptr<UdpLink> link_ = UdpLink::Open({.listen = IpPort::Parse("127.0.0.1:0").value(),
                                                  .max_mtu = 1500,
                                                  .socket_buffer_bytes = 208 * kKiB})
                                       .OrThrow();
  gateway::CallQueue calls_{UniqueFd(eventfd(0, EFD_CLOEXEC))};
  gateway::Events events_{{}, [](FabricId /*fabric*/, const RouteAddress& /*peer*/) {}};
  gateway::SharedState shared_{events_};
  gateway::Shard shard_{
      *link_, {address()}, UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shared_, calls_};
  std::shared_ptr<const Mapping> memory_ = Map(UplinkLayout::kFileBytes);
  UplinkLayout layout_{*memory_};
  RingWriter up_{layout_.up_ring()};
  RingReader down_{layout_.down_ring()};
  UniqueFd doorbell_;
};

// counting.py counts what runs inside this function, by its name.
[[gnu::noinline]] size_t PollBoth(BenchNode& first, BenchNode& second) {
  const size_t work = first.Pass();
  return work + second.Pass();
}

namespace {

void Run(const Workload& workload) {
  StartExecutor().OrThrow();
  constexpr int kMostPasses = 1'000'000;
  EnableCheapWakeups();
  BenchNode near(workload.size);
  BenchNode far(workload.size);
  const auto await = [&](BenchNode& node, UplinkKind kind, auto head) {
    for (int pass = 0; !node.Read(kind, head); ++pass) {
      if (pass == kMostPasses) throw std::runtime_error("no answer came");
      PollBoth(near, far);
    }
    return head;
  };
  near.Dial(far);
  near.Write(UplinkKind::kOpenRoute, RouteRequest{far.address()});
  const RouteId route = await(near, UplinkKind::kRouteUp, RouteNotice()).route;

  uint32_t sent = 0;
  const std::vector<std::byte> message(sizeof kTag + workload.size);
  const auto send_messages = [&] {
    for (uint64_t turn = 0; turn < kBatch / workload.depth; ++turn) {
      uint32_t expected = sent;
      for (uint64_t i = 0; i < workload.depth; ++i) {
        const ChannelHeader header{.route = route, .peer = kEndpoint, .sequence = sent++};
        near.Write(UplinkKind::kData, header, message);
      }
      while (expected != sent) {
        if (await(far, UplinkKind::kData, ChannelHeader()).sequence != expected++) {
          throw std::runtime_error("a record was lost");
        }
      }
    }
  };
  const auto pull = [&] {
    near.Write(UplinkKind::kPull, CopyCommand{.id = ++sent,
                                              .route = route,
                                              .length = workload.size,
                                              .local_key = kWriteKey,
                                              .remote_key = kReadKey});
    if (await(near, UplinkKind::kDone, CommandResult()).error != ErrorCode::kOk) {
      throw std::runtime_error("a pull failed");
    }
  };
  if (workload.loop == "messages") return MeasureFastest(workload, kBatch, send_messages);
  if (workload.loop == "pull") return MeasureFastest(workload, 1, pull);
  throw std::invalid_argument("no such --loop");
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
