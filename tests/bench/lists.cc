// Reads or writes of scattered pages of another node's memory: --loop=read or write. Every byte is
// checked after the timing.

#include <algorithm>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "tests/bench/weft_messenger.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, active_socket, "", "The gateway of the side that reads or writes");
ABSL_FLAG(std::string, passive_socket, "", "The gateway of the side that owns the memory");
ABSL_FLAG(std::string, passive_gateway, "", "That gateway's HOST:PORT");
ABSL_FLAG(uint64_t, page_size, 0, "Bytes in each range of the list, or 0 for one range");
ABSL_FLAG(bool, grant, false, "Reach the memory by a grant, instead of by the region's name");
ABSL_FLAG(bool, registration, false, "Reach the memory by a registration");
ABSL_FLAG(uint64_t, keys, 1, "How many grants or registrations the pages take turns to use");
ABSL_FLAG(std::string, shape, "shuffled",
          "shuffled; stride; odd, whose sizes vary around --page_size; or both, where the local "
          "buffer is a shuffled list too");
ABSL_FLAG(bool, ordinary, false, "The local buffer is ordinary memory, instead of a region");

namespace weft::bench {
namespace {

bool HasShape(const char* shape) { return absl::GetFlag(FLAGS_shape) == shape; }

// Every second page of memory of twice the size. So no two ranges merge, and once they are shuffled
// the list is not a stride.
std::vector<RemoteRange> Pages(size_t size, unsigned seed) {
  const size_t page_size = absl::GetFlag(FLAGS_page_size);
  if (page_size == 0) return {{.address = 0, .size = size}};
  if (size % page_size != 0) throw std::invalid_argument("--page_size must divide --size");
  std::mt19937 random(seed);
  std::vector<RemoteRange> pages;
  for (size_t offset = 0; offset < size; offset += page_size) {
    pages.push_back({.address = 2 * offset, .size = page_size});
  }
  for (size_t i = 1; HasShape("odd") && i < pages.size(); i += 2) {
    const size_t moved = random() % page_size;
    pages[i - 1].size += moved;
    pages[i].size -= moved;
  }
  if (!HasShape("stride")) std::shuffle(pages.begin(), pages.end(), random);
  return pages;
}

std::vector<RemoteRange> RemotePages(size_t size) { return Pages(size, 1); }

std::vector<RemoteRange> LocalPages(size_t size) {
  return HasShape("both") ? Pages(size, 2) : std::vector<RemoteRange>{{.size = size}};
}

// Both sides number their bytes in their list's order. The source's side fills its bytes in, and
// the destination's checks them.
template <typename Visit>
void ForEachByte(std::span<std::byte> memory, std::span<const RemoteRange> ranges, Visit visit) {
  uint64_t number = 0;
  for (const RemoteRange& range : ranges) {
    for (std::byte& byte : memory.subspan(range.address, range.size)) {
      visit(byte, static_cast<std::byte>(++number * 0x9e3779b97f4a7c15 >> 56));
    }
  }
}

bool IsKeyed() { return absl::GetFlag(FLAGS_grant) || absl::GetFlag(FLAGS_registration); }

void Operate(const Side& side, const Workload& workload, WeftMessenger& messenger,
             std::span<std::byte> memory) {
  std::vector<RemoteRange> pages = RemotePages(workload.size);
  Region remote;
  if (IsKeyed()) {
    const uint64_t keys = absl::GetFlag(FLAGS_keys);
    for (uint64_t first = 0; first < keys; ++first) {
      const uint64_t key = std::stoull(side.Exchange({}));
      for (size_t i = first; i < pages.size(); i += keys) pages[i].key = key;
    }
  } else {
    const std::string path = absl::GetFlag(FLAGS_passive_gateway) + "/" + side.Exchange({});
    remote = messenger.domain().OpenRegion(path).OrThrow();
  }
  Target target = IsKeyed() ? Target(messenger.peer(), pages) : Target(remote, pages);
  if (HasShape("stride")) {
    const Stride stride{0, pages[0].size, 2 * pages[0].size, pages.size()};
    target = IsKeyed() ? Target(messenger.peer(), pages[0].key, stride) : Target(remote, stride);
  }
  std::vector<Buffer> into;
  std::vector<ConstBuffer> from;
  for (const RemoteRange& page : LocalPages(workload.size)) {
    into.emplace_back(&memory[page.address], page.size);
    from.emplace_back(&memory[page.address], page.size);
  }
  const bool reads = workload.loop == "read";
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      while (messenger.sends_in_flight >= kWindow) messenger.Progress();
      messenger.Start([&](Endpoint& endpoint) {
        return reads ? endpoint.Read(target, into) : endpoint.Write(target, from);
      });
    }
    Drain(messenger);
  });
  messenger.Send(1);
  Drain(messenger);
}

void Own(const Side& side, WeftMessenger& messenger, const Region& region,
         std::span<std::byte> memory) {
  std::vector<Registration> registrations;
  if (!IsKeyed()) side.Exchange(region.name());
  for (uint64_t i = 0; IsKeyed() && i < absl::GetFlag(FLAGS_keys); ++i) {
    if (absl::GetFlag(FLAGS_grant)) {
      const GrantOptions options{.access = Access::kReadWrite};
      side.Exchange(std::to_string(messenger.endpoint().Grant(region, options).OrThrow()));
    } else {
      registrations.push_back(messenger.domain().Register(memory, {.base = 0}).OrThrow());
      side.Exchange(std::to_string(registrations.back().key()));
    }
  }
  side.Barrier();
  messenger.Receive(1);
  Drain(messenger);
}

void Run(const Workload& workload) {
  if (workload.loop != "read" && workload.loop != "write") {
    throw std::invalid_argument("--loop must be read or write");
  }
  if (!HasShape("shuffled") && !HasShape("stride") && !HasShape("odd") && !HasShape("both")) {
    throw std::invalid_argument("--shape must be shuffled, stride, odd or both");
  }
  const Side side;
  const bool active = side.active();
  WeftMessenger messenger(
      {.socket = absl::GetFlag(active ? FLAGS_active_socket : FLAGS_passive_socket), .wait = true});
  messenger.Connect(side.Exchange(messenger.Name()));
  const size_t size = (active && !HasShape("both") ? 1 : 2) * workload.size;
  const bool ordinary = absl::GetFlag(active ? FLAGS_ordinary : FLAGS_registration);
  const Region region = ordinary ? Region() : messenger.domain().CreateRegion(size).OrThrow();
  const std::span<std::byte> memory = Touch(ordinary ? MapMemory(size) : region.bytes());
  const std::vector<RemoteRange> used = (active ? LocalPages : RemotePages)(workload.size);
  const bool is_source = active == (workload.loop == "write");
  if (is_source) ForEachByte(memory, used, [](std::byte& byte, std::byte due) { byte = due; });
  active ? Operate(side, workload, messenger, memory) : Own(side, messenger, region, memory);
  if (!is_source) {
    ForEachByte(memory, used, [&](const std::byte& byte, std::byte due) {
      if (byte == due) return;
      throw std::runtime_error("byte " + std::to_string(&byte - memory.data()) + " is wrong");
    });
  }
  // This throws at the active side too if the other has failed.
  side.Barrier();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
