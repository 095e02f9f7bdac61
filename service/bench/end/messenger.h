#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/base/bytes.h"
#include "weft/weft.h"

namespace weft::bench {

// An endpoint with one peer, and a buffer for each direction. Every failure throws weft::Error.
class Messenger {
 public:
  // The most operations of one direction that a caller keeps unfinished.
  static constexpr size_t kWindow = 32;

  Messenger(Domain& domain, const std::string& name, size_t buffer_bytes, bool use_regions);

  Address address() const { return endpoint_.address(); }
  Transport transport() const { return endpoint_.Describe(peer_).OrThrow().transport; }
  MutableBytes outgoing() const { return outgoing_; }
  MutableBytes incoming() const { return incoming_; }

  // One end greets the other, which takes whoever knows the tag as its peer.
  void Greet(const Address& peer, uint64_t tag);
  void AwaitGreeting(uint64_t tag);

  void Send(ConstBytes message, uint64_t tag) {
    Post([&] { return endpoint_.Send(peer_, message, {.tag = tag}); });
    ++sends_;
  }
  void Receive(MutableBytes into, uint64_t tag) {
    Post([&] {
      return endpoint_.Receive(into, {.tag = tag, .from = peer_, .context = into.size()});
    });
    ++receives_;
  }

  // Each waits until at most `left` operations are unfinished.
  void AwaitSends(size_t left = 0) {
    while (sends_ > left) Collect(kForever);
  }
  void AwaitReceives(size_t left = 0) {
    while (receives_ > left) Collect(kForever);
  }

 private:
  template <typename Call>
  void Post(Call call) {
    Status status = call();
    for (; status.code() == ErrorCode::kTryAgain; status = call()) Collect(Timeout::zero());
    status.OrThrow();
  }

  // It waits rather than polls, so that a gateway which shares the core gets its turn.
  void Collect(Timeout timeout) {
    const size_t count = endpoint_.Wait(completions_, timeout);
    for (const Completion& completion : std::span(completions_).first(count)) {
      completion.status.OrThrow();
      if (completion.operation != Operation::kReceive) {
        --sends_;
        continue;
      }
      --receives_;
      if (completion.size != completion.context) {
        throw Error(ErrorCode::kDataLoss, "a message came with the wrong length");
      }
    }
  }

  // The buffers are declared before the endpoint, so that it closes first.
  Region region_;
  std::vector<std::byte> memory_;
  MutableBytes outgoing_;
  MutableBytes incoming_;
  Endpoint endpoint_;
  Peer peer_;
  size_t sends_ = 0;
  size_t receives_ = 0;
  std::array<Completion, kWindow> completions_;
};

}  // namespace weft::bench
