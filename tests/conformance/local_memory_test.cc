// The rings and bounce buffers of one node: who shares them, and when they are given back.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

class OverAPair : public Conformance {};
INSTANTIATE_TEST_SUITE_P(, OverAPair, ::testing::Values(Path::kSameDomain, Path::kOtherDomain),
                         ::testing::PrintToStringParamName());

// The memory that exists in the pairs and bounce buffers that this process maps.
size_t LocalChannelBytes() {
  const auto page = static_cast<size_t>(getpagesize());
  std::map<std::string, size_t> by_inode;
  std::ifstream maps("/proc/self/maps");
  for (std::string range, rights, offset, device, inode, name;
       maps >> range >> rights >> offset >> device >> inode && std::getline(maps, name);) {
    if (name.find("weft-pair") == name.npos && name.find("weft-bounce") == name.npos) continue;
    const uintptr_t start = std::stoull(range, nullptr, 16);
    const size_t size = std::stoull(range.substr(range.find('-') + 1), nullptr, 16) - start;
    std::vector<unsigned char> exists(size / page);
    mincore(reinterpret_cast<void*>(start), size, exists.data());  // NOLINT(*-no-int-to-ptr)
    by_inode[inode] = std::ranges::count(exists, 1) * page;
  }
  size_t bytes = 0;
  for (const auto& [inode, size] : by_inode) bytes += size;
  return bytes;
}

// It makes no call of the library.
bool ChannelsShrinkTo(size_t bytes) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (LocalChannelBytes() > bytes && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return LocalChannelBytes() <= bytes;
}

TEST_P(OverAPair, IdleChannelsGiveBackAllButWhatIsUnread) {
  constexpr size_t kUnread = 8 * kKiB;
  const auto round = [&](uint64_t seed) {
    for (size_t i = 0; i < 40; ++i) {
      const Bytes sent = Pattern(i == 0 ? 2 * kMiB : 4 * kKiB, seed + i);
      Bytes into(sent.size());
      ASSERT_OK(b()->Receive(into));
      ASSERT_OK(a()->Send(to_b_, sent));
      ASSERT_OK(Next(a()).status);
      ASSERT_OK(Next(b()).status);
      ASSERT_EQ(into, sent);
    }
  };
  round(0);
  const Bytes last = Pattern(kUnread, 7);
  ASSERT_OK(a()->Send(to_b_, last));
  // Each ring keeps the pages around its writer, and both files their first.
  EXPECT_TRUE(ChannelsShrinkTo(kUnread + 12 * getpagesize()));

  Bytes into(kUnread);
  ASSERT_OK(Next(a()).status);
  ASSERT_OK(b()->Receive(into));
  ASSERT_OK(Next(b()).status);
  EXPECT_EQ(into, last);
  round(100);
}

TEST_P(OnOneNode, PeersOfOneDomainTakeTurnsInOneBounceBuffer) {
  const Bytes sent = Pattern(kMiB, 1);
  Bytes into(kMiB);
  for (int i = 0; i < 8; ++i) {
    Party& peer = Join(near_domain_);
    ASSERT_OK(peer->Receive(into));
    ASSERT_OK(a()->Send(Resolve(a(), peer), sent));
    ASSERT_OK(Next(a()).status);
    ASSERT_OK(Next(peer).status);
  }
  EXPECT_LT(LocalChannelBytes(), 3 * kMiB);
}

TEST_P(OverAPair, PeersThatStopWithPiecesInHandHoldUpNoOther) {
  // Together they would take more than the shared bounce buffer has.
  constexpr size_t kStopped = 6;
  const Bytes sent = Pattern(2 * kMiB, 1);
  std::vector<Bytes> into(kStopped + 1, Bytes(sent.size()));
  std::vector<Party*> stopped;
  for (size_t i = 0; i < kStopped; ++i) {
    Party& peer = *stopped.emplace_back(&Join(far_domain_));
    Exchange(a(), peer);
    ASSERT_OK(peer->Receive(into[i]));
    ASSERT_OK(a()->Send(Resolve(a(), peer), sent));
    // It accepts the message, and reads no piece.
    peer->Poll({});
    peer.polling = false;
  }
  ASSERT_OK(b()->Receive(into.back()));
  ASSERT_OK(a()->Send(to_b_, sent));
  ASSERT_OK(Next(b()).status);
  EXPECT_EQ(into.back(), sent);

  // The slots of those that go are free again, and the others' still hold their bytes.
  for (size_t i = 0; i < kStopped; ++i) {
    if (i % 2 == 0) {
      Leave(*stopped[i]);
      continue;
    }
    stopped[i]->polling = true;
    ASSERT_OK(Next(*stopped[i]).status);
    EXPECT_EQ(into[i], sent);
  }
  PollUntil([&] { return a().done.size() == kStopped + 1; });
  EXPECT_TRUE(ChannelsShrinkTo(kStopped * 12 * getpagesize()));
}

}  // namespace
}  // namespace weft::testing
