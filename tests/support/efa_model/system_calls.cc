// Takes the place of the few functions of the C library through which libibverbs reaches the
// kernel. A device's file is a memfd, which needs no help with mmap. It refuses every ioctl, and
// libibverbs then writes its commands instead.

// The checking variants of these functions would stand in the way of defining them.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdarg>
#include <string_view>

#include "tests/support/efa_model/commands.h"
#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

constexpr std::string_view kDeviceFilePrefix = "/dev/infiniband/uverbs";
constexpr int kMaxDescriptors = 1 << 20;

// What a descriptor that the model gave the program stands for.
struct Given {
  std::shared_ptr<void> held;
  Context* context = nullptr;  // Null for a channel.
  uint32_t file_number = 0;
  pid_t pid = getpid();  // A forked child has no device thread, and must leave all this alone.
};

// Any thread may call write or close at any time, even in a signal handler, so this has no lock.
std::array<Given*, kMaxDescriptors> given_descriptors;

std::atomic_ref<Given*> PlaceOf(int fd) { return std::atomic_ref(given_descriptors.at(fd)); }

Given* FindGiven(int fd) {
  Given* const given = fd >= 0 && fd < kMaxDescriptors ? PlaceOf(fd).load() : nullptr;
  return given != nullptr && given->pid == getpid() ? given : nullptr;
}

template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Fail(int error) {
  errno = error;
  return -1;
}

bool IsDeviceFile(const char* path) {
  return path != nullptr && std::string_view(path).starts_with(kDeviceFilePrefix);
}

// Null if the process is on no network, or its host has no such file.
Device* DeviceAt(const char* path, uint32_t& file_number) {
  const Profile profile = Profile::FromEnvironment();
  if (profile.directory.empty()) return nullptr;
  std::deque<Device>& devices = Node::For(profile).devices();
  file_number = std::strtoul(path + kDeviceFilePrefix.size(), nullptr, 10);
  return file_number < devices.size() ? &devices[file_number] : nullptr;
}

int OpenDevice(const char* path) {
  uint32_t file_number = 0;
  Device* const device = DeviceAt(path, file_number);
  if (device == nullptr) return Fail(ENOENT);
  const std::shared_ptr<Context> context(new Context(*device), [device](const Context* closed) {
    const auto lock = device->node.LockForCommand();
    delete closed;
  });
  const int fd = GiveDescriptor(context->memory.fd(), context);
  if (Given* const given = FindGiven(fd)) {
    given->context = context.get();
    given->file_number = file_number;
  }
  return fd;
}

int DescribeDeviceFile(uint32_t file_number, struct stat* out) {
  *out = {};
  out->st_mode = S_IFCHR | 0666;
  out->st_rdev = makedev(kDeviceFileMajor, kFirstDeviceFileMinor + file_number);
  return 0;
}

// libibverbs reads this once, and looks there for devices.
[[gnu::constructor]] void PointToSysfs() {
  const char* const directory = std::getenv("WEFT_EFA_MODEL_DIR");
  const char* const host = std::getenv("WEFT_EFA_MODEL_HOST");
  if (directory == nullptr) return;
  const uint32_t number = host != nullptr ? std::strtoul(host, nullptr, 0) : 0;
  setenv("SYSFS_PATH", SysfsRoot(directory, number).c_str(), 1);
}

}  // namespace

int GiveDescriptor(int original, std::shared_ptr<void> held) {
  const int fd = fcntl(original, F_DUPFD_CLOEXEC, 0);
  if (fd >= 0) PlaceOf(fd) = new Given{std::move(held)};
  return fd;
}

// C linkage makes these the C library's functions, whatever the namespace. Its headers name their
// parameters otherwise, and programs that were built for older versions call those with a __.
// NOLINTBEGIN(readability-*,*-reserved-identifier,cert-dcl*)
#pragma GCC visibility push(default)
extern "C" {

// libibverbs asks the kernel for its devices first. When that fails it reads sysfs, which this
// fills just in time.
int socket(int domain, int type, int protocol) noexcept {
  static auto* const next = Next<decltype(socket)>("socket");
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) return next(domain, type, protocol);
  if (const Profile profile = Profile::FromEnvironment(); !profile.directory.empty()) {
    Node::For(profile);
  }
  return Fail(EPROTONOSUPPORT);
}

int open(const char* path, int flags, ...) {
  static auto* const next = Next<decltype(open)>("open");
  if (IsDeviceFile(path)) return OpenDevice(path);
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return next(path, flags, mode);
}
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);

int stat(const char* path, struct stat* out) noexcept {
  if (!IsDeviceFile(path)) return fstatat(AT_FDCWD, path, out, 0);
  uint32_t file_number = 0;
  return DeviceAt(path, file_number) ? DescribeDeviceFile(file_number, out) : Fail(ENOENT);
}
int __xstat(int /*version*/, const char* path, struct stat* out) { return stat(path, out); }

int fstat(int fd, struct stat* out) noexcept {
  const Given* const given = FindGiven(fd);
  if (given != nullptr && given->context != nullptr) {
    return DescribeDeviceFile(given->file_number, out);
  }
  return fd < 0 ? Fail(EBADF) : fstatat(fd, "", out, AT_EMPTY_PATH);
}
int __fxstat(int /*version*/, int fd, struct stat* out) { return fstat(fd, out); }

ssize_t write(int fd, const void* bytes, size_t size) {
  static auto* const next = Next<decltype(write)>("write");
  const Given* const given = FindGiven(fd);
  if (given == nullptr || given->context == nullptr) return next(fd, bytes, size);
  const int error = Execute(*given->context, Command({static_cast<const std::byte*>(bytes), size}));
  return error == 0 ? static_cast<ssize_t>(size) : Fail(error);
}

int close(int fd) {
  static auto* const next = Next<decltype(close)>("close");
  if (FindGiven(fd) != nullptr) delete PlaceOf(fd).exchange(nullptr);
  return next(fd);
}

// The model locks no page, so the host's limit shows only to a test that asks for a limit.
// The sanitizers call this as they start, before their checks and their prlimit can work.
__attribute__((no_sanitize("address", "thread", "undefined"))) int getrlimit(
    __rlimit_resource_t resource, rlimit* limit) noexcept {
  const int result = static_cast<int>(syscall(SYS_prlimit64, 0, resource, nullptr, limit));
  if (result == 0 && resource == RLIMIT_MEMLOCK &&
      std::getenv("WEFT_EFA_MODEL_MEMLOCK") == nullptr) {
    *limit = {RLIM_INFINITY, RLIM_INFINITY};
  }
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-*,*-reserved-identifier,cert-dcl*)

}  // namespace weft::efa_model
