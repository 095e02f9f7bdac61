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
std::shared_ptr<T> Map(int fd, uint64_t offset, const std::string& path) {
  void* address =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) AbortOnFile(path);  // NOLINT(performance-no-int-to-ptr)
  // The files are mostly holes, which read-ahead would fill.
  madvise(address, sizeof(T), MADV_RANDOM);
  return {static_cast<T*>(address), [](T* mapped) { munmap(mapped, sizeof(T)); }};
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
  state_ = Map<NetworkState>(fd_, 0, path);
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
  return !Alive(previous) && place.compare_exchange_strong(previous, id);
}

std::shared_ptr<Mailbox> OpenMailbox(const QpPlace& place, OwnerId id) {
  const std::string path = "/proc/" + std::to_string(place.pid) + "/fd/" + std::to_string(place.fd);
  const uint64_t offset = place.offset;
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return nullptr;
  OwnerId found = 0;
  const auto where = static_cast<off_t>(offset + offsetof(Mailbox, id));
  const bool is_there = pread(fd, &found, sizeof found, where) > 0 && found == id;
  std::shared_ptr<Mailbox> mailbox = is_there ? Map<Mailbox>(fd, offset, path) : nullptr;
  close(fd);
  return mailbox;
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

Gid GidOf(uint32_t device) {
  const auto host = static_cast<uint8_t>(device / kDevicesPerHost);
  const auto index = static_cast<uint8_t>(device % kDevicesPerHost);
  return {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x0e, 0xfa, 0, 0xff, 0xfe, 0, host, index};
}

std::optional<uint32_t> DeviceOf(const Gid& gid) {
  const uint32_t device = gid[14] * kDevicesPerHost + gid[15];
  if (device >= kMaxDevices || GidOf(device) != gid) return std::nullopt;
  return device;
}

std::string SysfsRoot(const std::string& directory, uint32_t host) {
  return directory + "/host-" + std::to_string(host);
}

}  // namespace weft::efa_model
