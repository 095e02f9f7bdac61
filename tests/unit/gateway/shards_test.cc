// Nodes with several shards, and the parts that divide work among them and add up what they did.
#include <deque>

#include "dataplane/gateway/node/placement.h"
#include "dataplane/gateway/node/stats_merger.h"
#include "tests/unit/gateway/fixture.h"

namespace weft::gateway {
namespace {

using testing::ElementsAre;

TEST(ShardMapTest, EveryNumberHasAShardAndEveryShardARunOfNumbers) {
  for (size_t shards = 1; shards <= kShardNumbers; ++shards) {
    for (const size_t devices : {0, 1, 4, 16, 32, 40}) {
      const ShardMap map(shards, devices);
      for (size_t number = 0; number < kShardNumbers; ++number) {
        const size_t index = map.IndexOf(number);
        ASSERT_LT(index, shards);
        ASSERT_GE(number % map.numbers(), map.FirstOf(index));
        ASSERT_LT(number % map.numbers(), map.FirstOf(index + 1));
      }
      for (size_t index = 0; index < shards; ++index)
        ASSERT_EQ(map.IndexOf(map.FirstOf(index)), index);
    }
  }
}

TEST(PlacementTest, TheDefaultFollowsDevicesAndCpus) {
  EXPECT_EQ(DefaultShards(0, 48), 1);
  EXPECT_EQ(DefaultShards(4, 96), 4);
  EXPECT_EQ(DefaultShards(32, 192), 8);
  EXPECT_EQ(DefaultShards(32, 4), 2);
  EXPECT_EQ(DefaultShards(32, 1), 1);
}

TEST(PlacementTest, SpreadsAFabricOverTheDevicesNearItsPrograms) {
  using enum Placement::Spread;
  Placement placement(ShardMap(2, 4), {0, 0, 1, 1});
  EndpointId last = 0;
  const auto open = [&](FabricId fabric, std::optional<unsigned> numa_node,
                        Placement::Spread spread = kDevices) {
    last = OnShard(last + kShardNumbers, placement.Choose(fabric, numa_node, spread));
    placement.Add(fabric, last);
    return int{ShardOf(last)};
  };
  EXPECT_THAT((std::array{open(1, 1), open(1, 1), open(1, 1)}), ElementsAre(2, 3, 2));
  placement.Remove(last);
  EXPECT_THAT((std::array{open(1, {}), open(1, 7), open(1, {})}), ElementsAre(0, 1, 0));
  EXPECT_THAT((std::array{open(2, {}, kShards), open(2, {}, kShards)}), ElementsAre(2, 0));
  EXPECT_EQ(open(2, 1, kFirstShard), 0);
}

TEST(StatsMergerTest, APeersCountsDoNotFallWhenOneOfItsRoutesGoes) {
  using enum PeerStats::State;
  const auto route = [](uint64_t serial, PeerStats::State state, uint64_t connections) {
    return NodeStats{.peers = {{.address = *IpPort::Parse("10.0.0.1:1"),
                                .serial = serial,
                                .state = state,
                                .connections = connections}}};
  };
  StatsMerger merger;
  const NodeStats first = merger.Merge({route(1, kUp, 2), route(2, kSilent, 3)}, {});
  ASSERT_EQ(first.peers.size(), 1);
  EXPECT_EQ(std::pair(first.peers[0].state, first.peers[0].connections), std::pair(kSilent, 5UL));
  const PeerStats later =
      merger.Merge({route(1, kUp, 4), route(3, kConnecting, 0)}, {}).peers.at(0);
  EXPECT_EQ(std::pair(later.state, later.connections), std::pair(kUp, 7UL));
}

class ShardsTest : public PollerTest {
 protected:
  static constexpr uint64_t kSize = 1 * kMiB;

  ShardsTest() : PollerTest(/*pollers=*/4) {}

  RegionConfig AddRegion(Node& node) {
    RegionConfig region{.fabric = kFabric,
                        .domain = "d",
                        .read_key = RandomId(),
                        .write_key = RandomId(),
                        .mapping = MapFile(CreateSealedMemory("region", kSize).OrThrow(), kSize),
                        .size = kSize};
    for (uint64_t at = 0; at < kSize; at += 8) region.mapping->At<uint64_t>(at) = random_();
    node.AddRegion(region).OrThrow();
    return region;
  }
};

TEST_F(ShardsTest, RecordsPassBetweenAnyTwoNumbersOnOneNodeOrTwo) {
  for (Node* const far : {a_.get(), b_.get()}) {
    for (const auto& [from, to] :
         {std::pair(0, 3), std::pair(2, 2), std::pair(1, 5), std::pair(30, 1)}) {
      FakeLibrary sender(kFabric, from);
      FakeLibrary receiver(kFabric, to);
      sender.Attach(*a_);
      receiver.Attach(*far);
      sender.Send(sender.OpenRoute(far->advertised_address(), to), receiver.id, 0, "text");
      EXPECT_EQ(receiver.Expect(UplinkKind::kRouteUp).As<RouteNotice>().shard, from);
      EXPECT_EQ(receiver.Expect(UplinkKind::kData).bytes.substr(sizeof(ChannelHeader)), "text");
      a_->RemoveEndpoint(sender.id);
      EXPECT_EQ(receiver.Expect(UplinkKind::kPeerGone).As<ChannelHeader>().peer, sender.id);
      far->RemoveEndpoint(receiver.id);
    }
  }
}

TEST_F(ShardsTest, AReadOfAGrantThatWouldOverwriteItsOwnSourceIsRefused) {
  const RegionConfig region = AddRegion(*a_);
  const std::vector<std::byte> before(region.mapping->data(), region.mapping->data() + kSize);
  FakeLibrary reader(kFabric, 0);
  FakeLibrary grantor(kFabric, 1);
  reader.Attach(*a_);
  grantor.Attach(*a_);
  CopyCommand read{.route = reader.OpenRoute(address_a_, 1),
                   .length = kSize / 2,
                   .local_key = region.write_key,
                   .local_offset = kSize / 4,
                   .remote_endpoint = grantor.id,
                   .remote_key = grantor.OpenWith(region.write_key, 0, kSize / 2, Access::kRead)};
  EXPECT_EQ(reader.Run(UplinkKind::kPull, read), ErrorCode::kNotSupported);
  EXPECT_EQ(std::memcmp(region.mapping->data(), before.data(), kSize), 0);

  read.local_offset = kSize / 2;
  EXPECT_EQ(reader.Run(UplinkKind::kPull, read), ErrorCode::kOk);
  EXPECT_EQ(std::memcmp(region.mapping->data() + kSize / 2, before.data(), kSize / 2), 0);
}

TEST_F(ShardsTest, CopiesRunOnAllShardsUnderOneCapWhileRegionsComeAndGo) {
  constexpr uint64_t kCopies = 16;
  a_->SetShare({.fabric = kFabric, .max_bytes_per_second = 64 * kMiB});
  const RegionConfig source = AddRegion(*b_);
  const RegionConfig destination = AddRegion(*a_);
  std::deque<std::promise<Status>> results(kCopies);
  for (uint64_t i = 0; i < kCopies; ++i) {
    const uint64_t offset = i * kSize / kCopies;
    a_->Copy({.fabric = kFabric,
              .peer = address_b_,
              .local_key = destination.write_key,
              .local_offset = offset,
              .remote_key = source.read_key,
              .remote_offset = offset,
              .length = kSize / kCopies},
             [&result = results[i]](Status status) { result.set_value(std::move(status)); });
    a_->RemoveRegion(AddRegion(*a_).write_key);
    a_->GetStats();
  }
  for (std::promise<Status>& result : results) EXPECT_EQ(Await(result).code(), ErrorCode::kOk);

  const NodeStats stats = a_->GetStats();
  EXPECT_EQ(stats.peers.at(0).connections, 4);
  EXPECT_EQ(stats.transfers.at(0).bytes, kSize);
  b_->AwaitPoll();
  EXPECT_EQ(std::memcmp(source.mapping->data(), destination.mapping->data(), kSize), 0);
}

}  // namespace
}  // namespace weft::gateway
