#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <filesystem>

#include "dataplane/base/fork.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/base/unix_socket.h"

namespace weft {
namespace {

using ::testing::HasSubstr;

TEST(IpPortTest, ReadsAndWritesBothFamilies) {
  for (const char* text : {"10.1.2.3:7470", "[::1]:1", "[2001:db8::5]:65535"}) {
    const std::optional<IpPort> parsed = IpPort::Parse(text);
    ASSERT_TRUE(parsed) << text;
    EXPECT_EQ(parsed->ToString(), text);
    sockaddr_storage address{};
    parsed->ToSockaddr(address);
    EXPECT_EQ(IpPort::FromSockaddr(reinterpret_cast<sockaddr*>(&address)), parsed);
  }
}

TEST(IpPortTest, RefusesWhatIsNotAnAddressAndAPort) {
  for (const char* text : {"", "1.2.3.4", "1.2.3.4:", "1.2.3.4:65536", "host:1", "::1:5", ":1"}) {
    EXPECT_FALSE(IpPort::Parse(text)) << text;
  }
}

TEST(RangeTest, AnOverflowingRangeDoesNotFit) {
  EXPECT_TRUE(RangeFits(10, 0, 10));
  EXPECT_FALSE(RangeFits(10, 1, 10));
  EXPECT_FALSE(RangeFits(2, UINT64_MAX, 10));
}

TEST(MemoryTest, OnlySealedMemoryOfTheRightSizePasses) {
  const UniqueFd sealed = CreateSealedMemory("test", 8192).OrThrow();
  EXPECT_TRUE(VerifySealedMemory(sealed.get(), 8192).ok());
  EXPECT_NE(ftruncate(sealed.get(), 0), 0);
  EXPECT_THAT(VerifySealedMemory(sealed.get(), 8193).ToString(), HasSubstr("needs 8193"));

  const UniqueFd loose(memfd_create("test", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(loose.get(), 8192), 0);
  EXPECT_THAT(VerifySealedMemory(loose.get(), 8192).ToString(), HasSubstr("sealed"));
}

TEST(UnixSocketTest, PacketsSentBeforeACloseStillArrive) {
  auto [left, right] = CreateSocketPair().OrThrow();
  EXPECT_EQ(ReceivePacket(right.get()).status().code(), ErrorCode::kTryAgain);
  const int fd = STDERR_FILENO;
  SendPacket(right.get(), "unread").OrThrow();
  SendPacket(left.get(), "last words", {&fd, 1}).OrThrow();
  left.Reset();
  const Packet packet = ReceivePacket(right.get()).OrThrow();
  EXPECT_EQ(packet.bytes, "last words");
  EXPECT_EQ(packet.fds.size(), 1);
  EXPECT_EQ(ReceivePacket(right.get()).status().code(), ErrorCode::kClosed);
  EXPECT_EQ(SendPacket(right.get(), "x").code(), ErrorCode::kClosed);
}

TEST(UnixSocketTest, APathMayBeLongerThanASocketAddress) {
  const std::filesystem::path directory =
      ::testing::TempDir() + std::string(150, 'd') + std::to_string(getpid());
  std::filesystem::create_directory(directory);
  const Result<UniqueFd> listener = ListenUnix(directory / "socket");
  EXPECT_EQ(listener.status().ToString(), "ok");
  EXPECT_EQ(ConnectUnix(directory / "socket").status().ToString(), "ok");
  std::filesystem::remove_all(directory);
}

TEST(ForkTest, AChildLosesPrivateDescriptorsAndKnowsThatItInherited) {
  const PrivateFd fd(UniqueFd(dup(STDERR_FILENO)));
  const ProcessStamp stamp;
  const pid_t child = fork();
  if (child == 0) _exit(fcntl(fd.get(), F_GETFD) < 0 && stamp.inherited() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_GE(fcntl(fd.get(), F_GETFD), 0);
  EXPECT_FALSE(stamp.inherited());
}

}  // namespace
}  // namespace weft
