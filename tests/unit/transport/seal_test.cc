// Hands a SealedLink altered, repeated, misdirected and reordered datagrams.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "dataplane/transport/sealed_link.h"
#include "dataplane/transport/wire.h"
#include "tests/simulation/simulated_link.h"

namespace weft {
namespace {

using simulation::Datagram;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using wire::PacketKind;

constexpr SealParty kAlice{0x1111, {.seed = {std::byte{1}}}};
constexpr SealParty kBob{0x2222, {.seed = {std::byte{2}}}};
constexpr uint64_t kEpoch = uint64_t{1} << SealedLink::kEpochShift;

Datagram Packet(uint64_t number, PacketKind kind = PacketKind::kProbe) {
  constexpr std::string_view kBody = "a payload";
  Datagram packet(sizeof(wire::PacketHeader) + kBody.size());
  const auto header = wire::PacketHeader::Make(kWireVersion, kind, 0, number, kBob.id);
  std::memcpy(wire::Put(packet.data(), header), kBody.data(), kBody.size());
  return packet;
}

Datagram Join(std::initializer_list<Datagram> parts) {
  Datagram joined;
  for (const Datagram& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

std::string Hex(const Datagram& bytes) {
  std::string text;
  for (const std::byte each : bytes) {
    text += "0123456789abcdef"[static_cast<int>(each) >> 4];
    text += "0123456789abcdef"[static_cast<int>(each) & 15];
  }
  return text;
}

struct End {
  End(const SealParty& local, const SealParty& remote, std::string_view secret = "secret")
      : link(wire, *workspace, counters, secret, local, remote) {}

  SendOutcome Send(const Datagram& packet) {
    OutgoingBurst burst{packet, static_cast<uint32_t>(packet.size())};
    link.Send({}, {&burst, 1});
    return burst.outcome;
  }
  Datagram Seal(const Datagram& packet) {
    Send(packet);
    return wire.Intercept().at(0);
  }
  Datagram Open(const Datagram& bytes, size_t datagram_size = 0) {
    const auto size = static_cast<uint32_t>(datagram_size == 0 ? bytes.size() : datagram_size);
    const ConstBytes opened = link.Open({.bytes = bytes, .datagram_size = size}).bytes;
    return {opened.begin(), opened.end()};
  }

  Instant now;
  simulation::SimulatedLink wire{now, 1};
  std::unique_ptr<SealWorkspace> workspace = std::make_unique<SealWorkspace>();
  ConnectionCounters counters;
  SealedLink link;
};

class SealTest : public ::testing::Test {
 protected:
  End alice{kAlice, kBob};
  End bob{kBob, kAlice};
};

// Python's cryptography package made these bytes, from the recipe in docs/wire-protocol.md.
TEST_F(SealTest, FollowsTheDocumentedRecipe) {
  const Datagram sealed = alice.Seal(Packet(kEpoch + 5));
  EXPECT_EQ(Hex(sealed),
            "028205008000000022220000000000001190bc419b789d8eeed81163386773827f56cab94df6cf54fd");
  EXPECT_EQ(bob.Open(sealed), Packet(kEpoch + 5));
}

TEST_F(SealTest, AnyChangedBitOrLengthIsAForgery) {
  const Datagram sealed = alice.Seal(Packet(7));
  for (size_t bit = 0; bit < 8 * sealed.size(); ++bit) {
    Datagram altered = sealed;
    altered[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_THAT(bob.Open(altered), IsEmpty()) << bit;
  }
  for (size_t size = 1; size < sealed.size(); ++size) {
    ASSERT_THAT(bob.Open({sealed.data(), sealed.data() + size}), IsEmpty()) << size;
  }
  EXPECT_THAT(bob.Open(Join({sealed, {std::byte{0}}})), IsEmpty());
  EXPECT_EQ(bob.counters.forged_packets.Get(), 9 * sealed.size());
  EXPECT_EQ(bob.Open(sealed), Packet(7));
}

TEST_F(SealTest, PlaintextAndResetsDoNotPass) {
  EXPECT_THAT(bob.Open(Join({Packet(0, PacketKind::kGoodbye), Datagram(kSealSize)})), IsEmpty());
  const auto reset = wire::PacketHeader::Make(kWireVersion, PacketKind::kReset, 0, 0, kAlice.id);
  const PacketRun opened = bob.link.Open({kAlice.id, true, AsBytes(reset), sizeof reset});
  EXPECT_FALSE(opened.is_reset);
  EXPECT_THAT(opened.bytes, IsEmpty());
}

TEST_F(SealTest, KeysDependOnTheSecretTheSeedsTheIdsAndTheDirection) {
  const Datagram sealed = alice.Seal(Packet(0));
  const SealOffer other = NewSealOffer(true);
  EXPECT_NE(other.seed, NewSealOffer(true).seed);
  EXPECT_THAT(End(kBob, kAlice, "Secret").Open(sealed), IsEmpty());
  EXPECT_THAT(End({kBob.id, other}, kAlice).Open(sealed), IsEmpty());
  EXPECT_THAT(End(kBob, {kAlice.id, other}).Open(sealed), IsEmpty());
  EXPECT_THAT(End({3, kBob.offer}, kAlice).Open(sealed), IsEmpty());
  EXPECT_THAT(End(kBob, {3, kAlice.offer}).Open(sealed), IsEmpty());
  EXPECT_THAT(alice.Open(sealed), IsEmpty());
  EXPECT_EQ(End(kBob, kAlice).Open(sealed), Packet(0));
}

TEST_F(SealTest, AForgeryInABurstSparesItsNeighbours) {
  const Datagram first = alice.Seal(Packet(0));
  Datagram second = alice.Seal(Packet(1));
  second.back() ^= std::byte{1};
  Datagram short_last = Packet(2);
  short_last.pop_back();
  EXPECT_EQ(bob.Open(Join({first, second, alice.Seal(short_last)}), first.size()),
            Join({Packet(0), short_last}));
  EXPECT_EQ(bob.counters.forged_packets.Get(), 1);
}

TEST_F(SealTest, PacketsMayBeReorderedAcrossAChangeOfKeys) {
  for (uint64_t epoch = 1; epoch < 10; ++epoch) {
    const Datagram before = alice.Seal(Packet(epoch * kEpoch - 1));
    EXPECT_EQ(bob.Open(alice.Seal(Packet(epoch * kEpoch))), Packet(epoch * kEpoch));
    EXPECT_EQ(bob.Open(before), Packet(epoch * kEpoch - 1));
  }
}

TEST_F(SealTest, OnlyGenuinePacketsRetireAKey) {
  const Datagram old = alice.Seal(Packet(0));
  const Datagram recent = alice.Seal(Packet(2 * kEpoch));
  Datagram forged = recent;
  forged.back() ^= std::byte{1};
  EXPECT_THAT(bob.Open(forged), IsEmpty());
  EXPECT_EQ(bob.Open(old), Packet(0));
  EXPECT_EQ(bob.Open(recent), Packet(2 * kEpoch));
  EXPECT_THAT(bob.Open(old), IsEmpty());
  EXPECT_EQ(bob.counters.duplicate_packets.Get(), 1);
}

TEST_F(SealTest, NoTwoPacketsOrTrialsShareAKeystream) {
  std::set<Datagram> bodies;
  for (const uint64_t number : {uint64_t{0}, uint64_t{1}, kEpoch, kEpoch + 1}) {
    for (const Datagram& packet : {Packet(number), Packet(0, PacketKind::kTrial)}) {
      const Datagram sealed = alice.Seal(packet);
      bodies.emplace(sealed.begin() + sizeof(wire::PacketHeader), sealed.end() - kSealSize);
    }
  }
  EXPECT_THAT(bodies, SizeIs(8));
}

TEST_F(SealTest, ATrialCountsOnce) {
  const Datagram trial = alice.Seal(Packet(0, PacketKind::kTrial));
  EXPECT_EQ(bob.Open(trial), Packet(0, PacketKind::kTrial));
  EXPECT_THAT(bob.Open(trial), IsEmpty());
  EXPECT_EQ(bob.counters.duplicate_packets.Get(), 1);
}

TEST_F(SealTest, RefusesToUseANonceTwice) {
  alice.Send(Packet(4));
  EXPECT_DEATH(alice.Send(Packet(4)), "next_number_");
}

TEST_F(SealTest, ReportsWhyABurstDidNotLeave) {
  alice.wire.path() = {.blocking = 1};
  EXPECT_EQ(alice.Send(Packet(0)), SendOutcome::kBlocked);
  alice.wire.path() = {.device_limit = Packet(1).size()};
  EXPECT_EQ(alice.Send(Packet(1)), SendOutcome::kTooLarge);
  EXPECT_THAT(alice.wire.Intercept(), IsEmpty());
}

}  // namespace
}  // namespace weft
