// Reads or writes of scattered pages of another node's memory: --loop=read or write. The local
// buffer is one range of a region. Every byte is checked after the timing.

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

namespace weft::bench {
namespace {

// Every second page of a region of twice the size, in a shuffled order. So no two ranges merge, and
// the list is not a stride.
std::vector<RemoteRange> Pages(size_t size, uint64_t key) {
  const size_t page_size = absl::GetFlag(FLAGS_page_size);
  if (page_size == 0) return {{.address = 0, .size = size, .key = key}};
  if (size % page_size != 0) throw std::invalid_argument("--page_size must divide --size");
  std::vector<RemoteRange> pages;
  for (size_t offset = 0; offset < size; offset += page_size) {
    pages.push_back({.address = 2 * offset, .size = page_size, .key = key});
  }
  std::shuffle(pages.begin(), pages.end(), std::mt19937(1));
  return pages;
}

// The words of the local buffer count up from 1, and so do those of the pages, in the list's order.
// The source's side fills its words in, and the destination's checks them.
template <typename Visit>
void ForEachWord(const Region& region, std::span<const RemoteRange> ranges, Visit visit) {
  auto* const words = reinterpret_cast<uint64_t*>(region.bytes().data());
  uint64_t number = 0;
  for (const RemoteRange& range : ranges) {
    for (uint64_t& word : std::span(words + range.address / 8, range.size / 8)) {
      visit(word, ++number);
    }
  }
}

void Operate(const Side& side, const Workload& workload, WeftMessenger& messenger,
             const Region& local) {
  const std::string name = side.Exchange({});
  const bool grant = absl::GetFlag(FLAGS_grant);
  const std::vector<RemoteRange> pages = Pages(workload.size, grant ? std::stoull(name) : 0);
  Region remote;
  if (!grant) {
    const std::string path = absl::GetFlag(FLAGS_passive_gateway) + "/" + name;
    remote = messenger.domain().OpenRegion(path).OrThrow();
  }
  const Target target = grant ? Target(messenger.peer(), pages) : Target(remote, pages);
  const bool reads = workload.loop == "read";
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      while (messenger.sends_in_flight >= kWindow) messenger.Progress();
      messenger.Start([&](Endpoint& endpoint) {
        return reads ? endpoint.Read(target, local.bytes()) : endpoint.Write(target, local.bytes());
      });
    }
    Drain(messenger);
  });
  messenger.Send(1);
  Drain(messenger);
}

void Own(const Side& side, WeftMessenger& messenger, const Region& region) {
  const GrantOptions options{.access = Access::kReadWrite};
  side.Exchange(absl::GetFlag(FLAGS_grant)
                    ? std::to_string(messenger.endpoint().Grant(region, options).OrThrow())
                    : region.name());
  side.Barrier();
  messenger.Receive(1);
  Drain(messenger);
}

void Run(const Workload& workload) {
  if (workload.loop != "read" && workload.loop != "write") {
    throw std::invalid_argument("--loop must be read or write");
  }
  const Side side;
  const bool active = side.active();
  WeftMessenger messenger(
      {.socket = absl::GetFlag(active ? FLAGS_active_socket : FLAGS_passive_socket), .wait = true});
  messenger.Connect(side.Exchange(messenger.Name()));
  const Region region = messenger.domain().CreateRegion((active ? 1 : 2) * workload.size).OrThrow();
  Touch(region.bytes());
  const std::vector<RemoteRange> used =
      active ? std::vector<RemoteRange>{{.size = workload.size}} : Pages(workload.size, 0);
  const bool is_source = active == (workload.loop == "write");
  if (is_source) ForEachWord(region, used, [](uint64_t& word, uint64_t number) { word = number; });
  active ? Operate(side, workload, messenger, region) : Own(side, messenger, region);
  if (!is_source) {
    ForEachWord(region, used, [](uint64_t word, uint64_t number) {
      if (word != number) throw std::runtime_error("word " + std::to_string(number) + " is wrong");
    });
  }
  // This throws at the active side too if the other has failed.
  side.Barrier();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
