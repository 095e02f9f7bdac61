#include "tests/conformance/fixture.h"

#include <sched.h>

#include <cstring>
#include <stdexcept>

#include "tests/support/seed.h"

// The patterns cover gigabytes.
#ifndef __clang__
#pragma GCC optimize("O2")
#endif

namespace weft::testing {
namespace {

constexpr std::chrono::seconds kPatience(120);

uint64_t Word(uint64_t seed, size_t offset) {
  return (offset + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
}

}  // namespace

void PrintTo(Path path, std::ostream* out) {
  constexpr const char* kNames[] = {"SameDomain", "OtherDomain", "ThroughGateway",
                                    "OtherNode",  "EfaModel",    "EfaModelWithoutRead"};
  *out << kNames[static_cast<int>(path)];
}

void Fill(std::span<std::byte> bytes, uint64_t seed) {
  std::byte* data = bytes.data();
  for (size_t at = 0, size = bytes.size(); at < size; at += 8) {
    const uint64_t word = Word(seed, at);
    std::memcpy(data + at, &word, size - at < 8 ? size - at : 8);
  }
}

Bytes Pattern(size_t size, uint64_t seed) {
  Bytes bytes(size);
  Fill(bytes, seed);
  return bytes;
}

bool HasPattern(std::span<const std::byte> bytes, uint64_t seed) {
  const std::byte* data = bytes.data();
  for (size_t at = 0, size = bytes.size(); at < size; at += 8) {
    const uint64_t word = Word(seed, at);
    if (std::memcmp(data + at, &word, size - at < 8 ? size - at : 8) != 0) return false;
  }
  return true;
}

::testing::AssertionResult Fails(const Status& status, ErrorCode code, std::string_view words) {
  if (status.code() == code && status.message().find(words) != std::string_view::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the status is " << status.ToString();
}

std::string Conformance::transport() const {
  if (GetParam() != Path::kOtherNode) return remote() ? "efa" : "shm";
  const char* given = std::getenv("WEFT_TEST_TRANSPORT");
  return given != nullptr ? given : "udp";
}

void Conformance::SetUp() {
  for (int host = 0; host < (remote() ? 2 : 1); ++host) {
    std::vector<std::string> environment;
    if (GetParam() >= Path::kEfaModel) {
      const bool reads = GetParam() == Path::kEfaModel;
      environment = {
          "LD_PRELOAD=" + (TestGateway::BinDirectory() / "../tests/libweft-efa-model.so").string(),
          "WEFT_EFA_MODEL_DIR=" + (model_directory_ / "efa").string(),
          "WEFT_EFA_MODEL_HOST=" + std::to_string(host),
          "WEFT_EFA_MODEL_SEED=" + std::to_string(Seed()),
          reads ? "WEFT_EFA_MODEL_DEVICES=4" : "WEFT_EFA_MODEL_RDMA=none"};
    }
    const TestGateway& gateway = gateways_.emplace_back(std::move(environment));
    // With no fallback, a test that passes has used the transport that it names.
    const std::string policy = remote() ? "shm," + transport() : "^shm";
    if (!direct()) gateway.Control({"update", "fabric", "default", "--transport-policy", policy});
  }
  if (GetParam() == Path::kOtherDomain) near().Control({"create", "domain", "default/other"});
  Attach();
}

void Conformance::TearDown() {
  for (Party& party : parties_) party->Close(Timeout::zero()).IgnoreError();
  if (!HasFailure()) return;
  for (const TestGateway& gateway : gateways_) std::cout << gateway.Log() << "\n";
}

void Conformance::Attach() {
  parties_.clear();
  const bool other = GetParam() == Path::kOtherDomain;
  near_domain_ = Domain::Attach({near().socket(), "default/default"}).OrThrow();
  far_domain_ =
      Domain::Attach({far().socket(), other ? "default/other" : "default/default"}).OrThrow();
  a_ = &Join(near_domain_, {.name = "a"});
  b_ = &Join(far_domain_, {.name = "b"});
  to_b_ = a()->Resolve(Far("b")).OrThrow();
}

void Conformance::Reconfigure(const std::vector<std::string>& fabric_flags) {
  std::vector<std::string> command = {"update", "fabric", "default"};
  command.insert(command.end(), fabric_flags.begin(), fabric_flags.end());
  for (const TestGateway& gateway : gateways_) gateway.Control(command);
  Attach();
}

std::string Conformance::Far(const std::string& name) {
  return (remote() ? far().address() + "/" : "") + far_domain_.name() + "/" + name;
}

Party& Conformance::Join(Domain& domain, const EndpointOptions& options) {
  return parties_.emplace_back(Party{.endpoint = domain.CreateEndpoint(options).OrThrow()});
}

Peer Conformance::Resolve(Party& from, Party& to) { return from->Resolve(to->address()).OrThrow(); }

void Conformance::PollUntil(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    size_t found = 0;
    for (Party& party : parties_) {
      Completion batch[16];
      const size_t count = party.polling ? party->Poll(batch) : 0;
      party.done.insert(party.done.end(), batch, batch + count);
      found += count;
    }
    if (found == 0) sched_yield();
  }
}

Completion Conformance::Next(Party& party) {
  PollUntil([&] { return !party.done.empty(); });
  Completion next = party.done.front();
  party.done.pop_front();
  return next;
}

void Conformance::Exchange(Party& from, Party& to) {
  constexpr uint64_t kMark = 0xe8c4a49e;
  to->Receive({}, {.tag = kMark, .context = kMark}).OrThrow();
  from->Send(Resolve(from, to), {}, {.tag = kMark, .context = kMark}).OrThrow();
  for (Party* party : {&from, &to}) {
    PollUntil([&] {
      return std::erase_if(party->done, [](const Completion& completion) {
               if (completion.context == kMark) completion.status.OrThrow();
               return completion.context == kMark;
             }) != 0;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Conformance,
                         ::testing::Values(Path::kSameDomain, Path::kOtherDomain,
                                           Path::kThroughGateway, Path::kOtherNode, Path::kEfaModel,
                                           Path::kEfaModelWithoutRead),
                         ::testing::PrintToStringParamName());

}  // namespace weft::testing
