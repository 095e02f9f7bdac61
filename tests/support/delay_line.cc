// A network path with delay, and a rate if asked for, on kernels that have no netem.
//
//   weft-delay-line ONE_WAY_MICROSECONDS BITS_PER_SECOND QUEUE_BYTES
//
// It makes two TUN devices, eth0 and eth1, prints "up", and carries packets between them until it
// is killed. With a rate of 0 the path is not shaped, and batches of TCP or UDP segments cross it
// whole, which costs both protocols the same two copies. With a rate, the kernel cuts them into
// packets first, and each direction has a queue that drops a packet which does not fit.

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

// TUN_F_USO4 and TUN_F_USO6 of Linux 6.2, which Debian 12's headers lack.
constexpr unsigned kUdpOffloads = 0x20 | 0x40;
// Each packet follows a virtio_net_hdr, which says how a batch is to be cut.
constexpr size_t kHeaderBytes = 10;
constexpr size_t kBufferBytes = kHeaderBytes + (64 << 10);
// More than this wait in the device, whose own queue then drops them.
constexpr size_t kMostPackets = 32 << 10;
// While packets flow, the line looks for more this often. Being woken for each would take the core
// from their sender every time.
constexpr Duration kNap = std::chrono::microseconds(50);

struct Shape {
  Duration delay;
  double bits_per_second;
  double queue_bytes;
};

void Check(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
}

int OpenDevice(std::string_view name, bool carries_batches) {
  const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  Check(device, "opening /dev/net/tun");
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  Check(ioctl(device, TUNSETIFF, &request), "making a TUN device");
  const unsigned batches = carries_batches ? TUN_F_TSO4 | TUN_F_TSO6 | kUdpOffloads : 0;
  Check(ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | batches), "offloads, which need Linux 6.2");
  return device;
}

// The packets on their way from one device to the other.
class Direction {
 public:
  Direction(int from, int to, const Shape& shape) : from_(from), to_(to), shape_(shape) {}

  // Delivers what is due and takes what has been sent. Returns whether there was any of either.
  bool Advance() {
    const bool delivered = Deliver();
    return Take() || delivered;
  }

  Clock::time_point next_due() const {
    return packets_.empty() ? Clock::time_point::max() : packets_.front().due;
  }

 private:
  using Buffer = std::unique_ptr<std::array<std::byte, kBufferBytes>>;

  struct Packet {
    Buffer buffer;
    size_t size;
    Clock::time_point due;
  };

  bool Deliver() {
    const size_t before = packets_.size();
    for (const Clock::time_point now = Clock::now(); next_due() <= now; packets_.pop_front()) {
      Packet& packet = packets_.front();
      // A device that is down loses the packet, as a cable would.
      if (write(to_, packet.buffer->data(), packet.size) < 0 && errno != EIO) Check(-1, "write");
      spare_.push_back(std::move(packet.buffer));
    }
    return packets_.size() != before;
  }

  bool Take() {
    // So few that a busy sender cannot make the packets that are due late.
    constexpr int kMostAtOnce = 64;
    int taken = 0;
    for (; taken < kMostAtOnce && packets_.size() < kMostPackets; ++taken) {
      if (spare_.empty()) spare_.push_back(std::make_unique_for_overwrite<Buffer::element_type>());
      const ssize_t size = read(from_, spare_.back()->data(), kBufferBytes);
      if (size < 0 && errno == EAGAIN) break;
      Check(static_cast<int>(size), "read");
      if (!Enqueue(static_cast<size_t>(size) - kHeaderBytes)) continue;
      packets_.push_back(
          {std::move(spare_.back()), static_cast<size_t>(size), sent_at_ + shape_.delay});
      spare_.pop_back();
    }
    return taken > 0;
  }

  // Finds when the link will have sent a packet that arrives now. False if the queue is full.
  bool Enqueue(size_t bytes) {
    const Clock::time_point now = Clock::now();
    sent_at_ = std::max(sent_at_, now);
    if (shape_.bits_per_second == 0) return true;
    const Clock::time_point sent_at = sent_at_ + TimeToSend(static_cast<double>(bytes));
    if (sent_at - now > TimeToSend(shape_.queue_bytes)) return false;
    sent_at_ = sent_at;
    return true;
  }

  Duration TimeToSend(double bytes) const {
    return Duration(static_cast<Duration::rep>(8e9 * bytes / shape_.bits_per_second));
  }

  int from_;
  int to_;
  Shape shape_;
  std::deque<Packet> packets_;
  std::vector<Buffer> spare_;  // The last is used first, since it is the likeliest to be cached.
  Clock::time_point sent_at_;  // When the link will have sent all that is in its queue.
};

[[noreturn]] void Run(const Shape& shape) {
  const int left = OpenDevice("eth0", shape.bits_per_second == 0);
  const int right = OpenDevice("eth1", shape.bits_per_second == 0);
  std::array directions = {Direction(left, right, shape), Direction(right, left, shape)};
  // A real network does not wait for a core. Only root may have this priority.
  const sched_param priority{.sched_priority = 1};
  const bool punctual = sched_setscheduler(0, SCHED_FIFO, &priority) == 0;
  prctl(PR_SET_TIMERSLACK, 1);
  std::puts(punctual ? "up" : "up, but late whenever the cores are busy");
  std::fflush(stdout);

  std::array<pollfd, 2> devices = {{{left, POLLIN, 0}, {right, POLLIN, 0}}};
  for (;;) {
    bool flowing = false;
    for (Direction& direction : directions) flowing |= direction.Advance();
    const Clock::time_point due = std::min(directions[0].next_due(), directions[1].next_due());
    const Duration wait = flowing ? kNap : std::max(due - Clock::now(), Duration(0));
    const auto span = std::lldiv(wait.count(), std::nano::den);
    const timespec timeout{.tv_sec = span.quot, .tv_nsec = span.rem};
    // A device that is not up yet is always ready, with an error.
    const bool down = ((devices[0].revents | devices[1].revents) & POLLERR) != 0;
    devices[0].revents = devices[1].revents = 0;
    if (down) usleep(1000);
    ppoll(devices.data(), flowing ? 0 : devices.size(), &timeout, nullptr);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4)
      throw std::invalid_argument("give ONE_WAY_MICROSECONDS BITS_PER_SECOND QUEUE_BYTES");
    Run({std::chrono::microseconds(std::stoul(argv[1])), std::stod(argv[2]), std::stod(argv[3])});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}
