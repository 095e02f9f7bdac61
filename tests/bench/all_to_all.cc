// --count programs of --depth endpoints each, on one node. Every endpoint sends one message of
// --size to every other.
//
// It prints "attached" and the programs' ids, and waits for a line. Then it prints "exchanged" and
// the seconds that the exchange took, and the programs rest, making no call, until the next line.

#include <pthread.h>
#include <sys/prctl.h>

#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/pair.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, socket, "", "The gateway's attach socket");

namespace weft::bench {
namespace {

// Where the programs and their parent wait for each other, without using a core.
class Barrier {
 public:
  explicit Barrier(unsigned members) {
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier_, &attributes, members);
  }

  void Wait() const { pthread_barrier_wait(barrier_); }

 private:
  pthread_barrier_t* barrier_ =
      reinterpret_cast<pthread_barrier_t*>(MapMemory(sizeof(pthread_barrier_t), true).data());
};

class Program {
 public:
  // Publishes its endpoints' addresses in `own`, which is a part of `all`.
  Program(std::span<Address> own, std::span<const Address> all, size_t size)
      : all_(all),
        first_(own.data() - all.data()),
        outgoing_(Touch(MapMemory(size))),
        incoming_(Touch(MapMemory(size))),
        domain_(Domain::Attach({.socket = absl::GetFlag(FLAGS_socket)}).OrThrow()),
        queue_(domain_.CreateQueue({.size = 2 * own.size() * all.size()}).OrThrow()) {
    for (Address& address : own) {
      Endpoint& endpoint = endpoints_.emplace_back(domain_.CreateEndpoint().OrThrow());
      endpoint.Bind(queue_, Classes::kAll).OrThrow();
      address = endpoint.address();
    }
  }

  void Exchange() {
    // At each step every endpoint has another partner, as in MPI's all-to-all.
    for (size_t step = 1; step < all_.size(); ++step) {
      for (size_t i = 0; i < endpoints_.size(); ++i) {
        Endpoint& endpoint = endpoints_[i];
        const Peer peer = endpoint.Resolve(all_[(first_ + i + step) % all_.size()]).OrThrow();
        Post([&] { return endpoint.Receive(incoming_); });
        Post([&] { return endpoint.Send(peer, outgoing_); });
      }
    }
    while (in_flight_ > 0) Collect(kForever);
  }

 private:
  template <typename Call>
  void Post(Call call) {
    Status status = call();
    for (; status.code() == ErrorCode::kTryAgain; status = call()) {
      Collect(std::chrono::milliseconds(1));
    }
    status.OrThrow();
    ++in_flight_;
  }

  void Collect(Timeout timeout) {
    std::array<Completion, 64> completions;
    const size_t count = queue_.Wait(completions, timeout);
    for (const Completion& each : std::span(completions).first(count)) each.status.OrThrow();
    in_flight_ -= count;
  }

  std::span<const Address> all_;
  size_t first_;
  std::span<std::byte> outgoing_;
  std::span<std::byte> incoming_;
  Domain domain_;
  CompletionQueue queue_;
  std::vector<Endpoint> endpoints_;
  size_t in_flight_ = 0;
};

void AwaitLine() {
  std::string line;
  std::getline(std::cin, line);
}

void Run(const Workload& workload) {
  const size_t endpoints = workload.count * workload.depth;
  const std::span all(
      reinterpret_cast<Address*>(MapMemory(endpoints * sizeof(Address), true).data()), endpoints);
  const Barrier barrier(workload.count + 1);
  // A program ends only if it fails, and the others would wait for it for ever.
  signal(SIGCHLD, [](int /*number*/) { _exit(1); });
  std::string ids;
  for (size_t i = 0; i < workload.count; ++i) {
    if (const pid_t child = CheckSystemCall(fork(), "fork"); child != 0) {
      ids += " " + std::to_string(child);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Program program(all.subspan(i * workload.depth, workload.depth), all, workload.size);
    barrier.Wait();
    barrier.Wait();
    program.Exchange();
    barrier.Wait();
    for (;;) pause();
  }
  barrier.Wait();
  std::cout << "attached" << ids << std::endl;
  AwaitLine();
  const double seconds = SecondsOf([&] {
    barrier.Wait();
    barrier.Wait();
  });
  std::cout << "exchanged " << seconds << std::endl;
  AwaitLine();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
