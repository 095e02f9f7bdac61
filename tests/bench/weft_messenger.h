// The Messenger of message_loops.h on Weft's public API.
#pragma once

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "weft/weft.h"

namespace weft::bench {

struct MessengerOptions {
  std::string socket;
  size_t size = 8;      // Of the longest message.
  bool shared = false;  // The buffers are in shared regions.
  bool wait = false;    // Wait, which gives the core to a gateway, takes the place of Poll.
  bool inject = false;  // Sends make no completion. Not with `wait`, which needs one to return.
  EndpointOptions endpoint;
};

class WeftMessenger {
 public:
  explicit WeftMessenger(const MessengerOptions& options)
      : wait_(options.wait),
        inject_(options.inject),
        domain_(Domain::Attach({.socket = options.socket}).OrThrow()),
        outgoing_(Allocate(options)),
        incoming_(Allocate(options)),
        endpoint_(domain_.CreateEndpoint(options.endpoint).OrThrow()) {}

  std::string Name() const {
    return {reinterpret_cast<const char*>(endpoint_.address().bytes.data()), Address::kSize};
  }

  void Connect(const std::string& name) {
    Address address;
    std::memcpy(address.bytes.data(), name.data(), Address::kSize);
    peer_ = endpoint_.Resolve(address).OrThrow();
  }

  Domain& domain() { return domain_; }
  Endpoint& endpoint() { return endpoint_; }
  Peer peer() const { return peer_; }

  // Inlined, as the calls in the peers' loops are.
  [[gnu::always_inline]] void Send(size_t size, uint64_t tag = kTag) {
    // As in libfabric.cc, a stream's last message, of one byte, always has a completion.
    const bool inject = inject_ && size > 1;
    Post([&] { return endpoint_.Send(peer_, {outgoing_, size}, {.tag = tag, .inject = inject}); });
    sends_in_flight += inject ? 0 : 1;
  }

  [[gnu::always_inline]] void Receive(size_t size, uint64_t tag = kTag) {
    Post([&] { return endpoint_.Receive({incoming_, size}, {.tag = tag}); });
    ++receives_in_flight;
  }

  void Write(const Region& to, size_t size) {
    Post([&] { return endpoint_.Write(to, 0, {outgoing_, size}); });
    ++sends_in_flight;
  }

  // Posts any other read or write, which `call` makes on the endpoint.
  template <typename Call>
  void Start(Call call) {
    Post([&] { return call(endpoint_); });
    ++sends_in_flight;
  }

  void Progress() {
    const size_t count = wait_ ? endpoint_.Wait(completions_) : endpoint_.Poll(completions_);
    for (const Completion& completion : std::span(completions_).first(count)) {
      completion.status.OrThrow();
      --(completion.operation == Operation::kReceive ? receives_in_flight : sends_in_flight);
    }
  }

  uint64_t sends_in_flight = 0;
  uint64_t receives_in_flight = 0;

 private:
  std::byte* Allocate(const MessengerOptions& options) {
    if (!options.shared) return Touch(MapMemory(options.size)).data();
    regions_.push_back(domain_.CreateRegion(options.size).OrThrow());
    return Touch(regions_.back().bytes()).data();
  }

  template <typename Call>
  [[gnu::always_inline]] void Post(Call call) {
    Status status = call();
    for (; status.code() == ErrorCode::kTryAgain; status = call()) Progress();
    status.OrThrow();
  }

  const bool wait_;
  const bool inject_;
  Domain domain_;
  std::vector<Region> regions_;
  std::byte* outgoing_;
  std::byte* incoming_;
  Endpoint endpoint_;
  Peer peer_;
  std::array<Completion, kWindow> completions_;
};

}  // namespace weft::bench
