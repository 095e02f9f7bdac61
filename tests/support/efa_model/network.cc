#include "tests/support/efa_model/network.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace weft::efa_model {
namespace {

[[noreturn]] void AbortOnFile(const std::string& path) {
  const int error = errno;
  Abort("cannot use " + path + ": " + std::strerror(error));
}

int CreateFile(const std::string& path, size_t size) {
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || ftruncate(fd, static_cast<off_t>(size)) != 0) AbortOnFile(path);
  return fd;
}

template <typename T>
std::shared_ptr<T> MapWhole(int fd, const std::string& path) {
  struct stat file {};
  if (fstat(fd, &file) != 0) AbortOnFile(path);
  const auto size = static_cast<size_t>(file.st_size);
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) AbortOnFile(path);  // NOLINT(performance-no-int-to-ptr)
  // The files are mostly holes, which read-ahead would fill.
  madvise(address, size, MADV_RANDOM);
  return {static_cast<T*>(address), [size](T* mapped) { munmap(mapped, size); }};
}

struct flock LockOf(uint32_t token) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = token, .l_len = 1};
}

}  // namespace

Network::Network(std::string directory) : directory_(std::move(directory)) {
  // Builds with different layouts never share a file.
  const std::string path = directory_ + "/network-" + std::to_string(sizeof(NetworkState));
  mkdir(directory_.c_str(), 0700);
  fd_ = CreateFile(path, sizeof(NetworkState));
  state_ = MapWhole<NetworkState>(fd_, path);
  token_ = ++state_->last_token;
  struct flock lock = LockOf(token_);
  if (fcntl(fd_, F_OFD_SETLK, &lock) != 0) AbortOnFile(path);
}

Network::~Network() { close(fd_); }

bool Network::Alive(OwnerId owner) const {
  if (owner == 0) return false;
  if (owner >> 32 == token_) return true;
  struct flock lock = LockOf(owner >> 32);
  return fcntl(fd_, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool Network::Claim(std::atomic<OwnerId>& place, OwnerId id) const {
  OwnerId previous = place;
  if (Alive(previous) || !place.compare_exchange_strong(previous, id)) return false;
  if (previous != 0) RemoveMailbox(previous);
  return true;
}

std::shared_ptr<Mailbox> Network::CreateMailbox(OwnerId id, uint32_t depth) const {
  close(CreateFile(MailboxPath(id), sizeof(Mailbox) + depth * sizeof(Packet)));
  std::shared_ptr<Mailbox> mailbox = OpenMailbox(id);
  mailbox->depth = depth;
  return mailbox;
}

std::shared_ptr<Mailbox> Network::OpenMailbox(OwnerId id) const {
  const std::string path = MailboxPath(id);
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0 && errno == ENOENT) return nullptr;
  if (fd < 0) AbortOnFile(path);
  std::shared_ptr<Mailbox> mailbox = MapWhole<Mailbox>(fd, path);
  close(fd);
  return mailbox;
}

void Network::RemoveMailbox(OwnerId id) const { unlink(MailboxPath(id).c_str()); }

std::string Network::MailboxPath(OwnerId id) const {
  return directory_ + "/mailbox-" + std::to_string(id);
}

void RingDoorbell(ProcessState& process) {
  ++process.doorbell;
  syscall(SYS_futex, &process.doorbell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void AwaitDoorbell(ProcessState& process, uint32_t seen,
                   std::optional<std::chrono::nanoseconds> timeout) {
  const int64_t nanoseconds = timeout ? timeout->count() : 0;
  const timespec wait{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
  syscall(SYS_futex, &process.doorbell, FUTEX_WAIT, seen, timeout ? &wait : nullptr, nullptr, 0);
}

ibv_gid GidOf(uint32_t device) {
  const auto host = static_cast<uint8_t>(device / kDevicesPerHost);
  const auto index = static_cast<uint8_t>(device % kDevicesPerHost);
  return {.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x0e, 0xfa, 0, 0xff, 0xfe, 0, host, index}};
}

std::optional<uint32_t> DeviceOf(const ibv_gid& gid) {
  const uint32_t device = gid.raw[14] * kDevicesPerHost + gid.raw[15];
  if (device >= kMaxDevices || std::memcmp(GidOf(device).raw, gid.raw, sizeof gid.raw) != 0) {
    return std::nullopt;
  }
  return device;
}

}  // namespace weft::efa_model
