#include "tests/conformance/fixture.h"

#include <sched.h>

#include <cstring>
#include <map>
#include <stdexcept>

#include "tests/support/seed.h"

// The patterns cover gigabytes.
#ifndef __clang__
#pragma GCC optimize("O2")
#endif

namespace weft::testing {
namespace {

// Around a grant or a registration.
constexpr size_t kMargin = 64;

std::unique_ptr<Cluster>& SpareCluster(Path path) {
  static std::map<Path, std::unique_ptr<Cluster>> spares;
  return spares[path];
}

[[gnu::always_inline]] inline uint64_t Word(uint64_t seed, size_t offset) {
  // The shift brings the seed into the first bytes, which are all that a short buffer has.
  const uint64_t product = (offset + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 40);
}

}  // namespace

void PrintTo(Path path, std::ostream* out) {
  constexpr const char* kNames[] = {"SameDomain", "OtherDomain", "ThroughGateway",
                                    "OtherNode",  "EfaModel",    "EfaModelWithoutRead"};
  *out << kNames[static_cast<int>(path)];
}

std::ostream& operator<<(std::ostream& out, Exposure exposure) {
  constexpr const char* kNames[] = {"a region", "a grant", "virtual addresses", "offsets"};
  return out << kNames[static_cast<int>(exposure)];
}

std::vector<size_t> EdgeSizes() {
  std::vector<size_t> sizes = {0, 1, 7};
  for (const size_t edge :
       {size_t{48}, kKiB, 4 * kKiB, 8 * kKiB, 64 * kKiB, 256 * kKiB, kMiB, 16 * kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  return sizes;
}

void Fill(std::span<std::byte> bytes, uint64_t seed) {
  std::byte* data = bytes.data();
  const size_t whole = bytes.size() / 8 * 8;
  for (size_t at = 0; at < whole; at += 8) {
    const uint64_t word = Word(seed, at);
    __builtin_memcpy(data + at, &word, 8);
  }
  const uint64_t last = Word(seed, whole);
  if (whole < bytes.size()) std::memcpy(data + whole, &last, bytes.size() - whole);
}

Bytes Pattern(size_t size, uint64_t seed) {
  Bytes bytes(size);
  Fill(bytes, seed);
  return bytes;
}

bool HasPattern(std::span<const std::byte> bytes, uint64_t seed) {
  const std::byte* data = bytes.data();
  const size_t whole = bytes.size() / 8 * 8;
  for (size_t at = 0; at < whole; at += 8) {
    uint64_t word = 0;
    __builtin_memcpy(&word, data + at, 8);
    if (word != Word(seed, at)) return false;
  }
  const uint64_t last = Word(seed, whole);
  return whole == bytes.size() || std::memcmp(data + whole, &last, bytes.size() - whole) == 0;
}

bool IsZero(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == std::byte{0} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

::testing::AssertionResult Fails(const Status& status, ErrorCode code, std::string_view words) {
  if (status.code() == code && status.message().find(words) != std::string_view::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the status is " << status.ToString();
}

Background::Background(Party& party)
    : thread_([&party](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          Completion done;
          if (party->Wait({&done, 1}, std::chrono::milliseconds(5)) != 0)
            party.done.push_back(done);
        }
      }) {}

Target Window::At(uint64_t offset) const {
  return exposure == Exposure::kRegion ? Target(opened, offset) : Target(owner, key, base + offset);
}

Target Window::Over(std::span<const RemoteRange> ranges) const {
  return exposure == Exposure::kRegion ? Target(opened, ranges) : Target(owner, ranges);
}

RmaOptions Window::Noticed(RmaOptions options) const {
  if (exposure == Exposure::kRegion) options.notify = owner;
  return options;
}

bool Window::MarginsAreIntact() const {
  return exposure == Exposure::kRegion || (IsZero({bytes.data() - kMargin, kMargin}) &&
                                           IsZero({bytes.data() + bytes.size(), kMargin}));
}

std::string Conformance::EfaInstance() {
  const char* const given = std::getenv("WEFT_TEST_EFA_INSTANCE");
  return given != nullptr ? given : "";
}

std::string Conformance::EfaProfile(bool reads) {
  if (!reads) return "WEFT_EFA_MODEL_RDMA=none";
  return EfaInstance().empty() ? "WEFT_EFA_MODEL_DEVICES=4"
                               : "WEFT_EFA_MODEL_INSTANCE=" + EfaInstance();
}

std::string Conformance::transport() const {
  if (GetParam() != Path::kOtherNode) return remote() ? "efa" : "shm";
  const char* given = std::getenv("WEFT_TEST_TRANSPORT");
  return given != nullptr ? given : "udp";
}

void Conformance::SetUp() {
  cluster_ = std::move(SpareCluster(GetParam()));
  if (cluster_ == nullptr) StartGateways({});
  Attach();
}

void Conformance::TearDown() {
  Detach();
  if (cluster_ == nullptr) return;
  if (HasFailure()) {
    for (const TestGateway& gateway : cluster_->gateways) std::cout << gateway.Log() << "\n";
  } else if (!changed_gateways_) {
    SpareCluster(GetParam()) = std::move(cluster_);
  }
}

void Conformance::StartGateways(const std::vector<std::string>& settings) {
  cluster_ = std::make_unique<Cluster>();
  for (int host = 0; host < (remote() ? 2 : 1); ++host) {
    // The first setting of a name wins.
    std::vector<std::string> environment = settings;
    if (GetParam() >= Path::kEfaModel) {
      const bool reads = GetParam() == Path::kEfaModel;
      environment.insert(
          environment.end(),
          {"LD_PRELOAD=" + (TestGateway::BinDirectory() / "../tests/libweft-efa-model.so").string(),
           "WEFT_EFA_MODEL_DIR=" + (cluster_->model_directory / "efa").string(),
           "WEFT_EFA_MODEL_HOST=" + std::to_string(host),
           "WEFT_EFA_MODEL_SEED=" + std::to_string(Seed()), EfaProfile(reads)});
    }
    const TestGateway& gateway = cluster_->gateways.emplace_back(std::move(environment));
    // With no fallback, a test that passes has used the transport that it names.
    const std::string policy = remote() ? "shm," + transport() : "^shm";
    if (!direct()) gateway.Control({"update", "fabric", "default", "--transport-policy", policy});
    if (GetParam() == Path::kOtherDomain) gateway.Control({"create", "domain", "default/other"});
  }
}

std::list<TestGateway>& Conformance::gateways() {
  changed_gateways_ = true;
  return cluster_->gateways;
}

Result<Domain> Conformance::AttachNear(AttachOptions options) const {
  options.socket = cluster_->gateways.front().socket();
  if (options.domain.empty()) options.domain = "default/default";
  return Domain::Attach(options);
}

Result<Domain> Conformance::AttachFar(AttachOptions options) const {
  options.socket = cluster_->gateways.back().socket();
  options.domain = GetParam() == Path::kOtherDomain ? "default/other" : "default/default";
  return Domain::Attach(options);
}

void Conformance::Attach() {
  near_domain_ = AttachNear().OrThrow();
  far_domain_ = AttachFar().OrThrow();
  a_ = &Join(near_domain_, {.name = "a"});
  b_ = &Join(far_domain_, {.name = "b"});
  to_b_ = a()->Resolve(Far("b")).OrThrow();
}

void Conformance::Detach() {
  while (!parties_.empty()) Leave(parties_.back());
  near_domain_ = {};
  far_domain_ = {};
}

void Conformance::Rebuild(const std::vector<std::string>& environment) {
  Detach();
  changed_gateways_ = true;
  StartGateways(environment);
  Attach();
}

void Conformance::Reconfigure(const std::vector<std::string>& fabric_flags) {
  Detach();
  std::vector<std::string> command = {"update", "fabric", "default"};
  command.insert(command.end(), fabric_flags.begin(), fabric_flags.end());
  for (const TestGateway& gateway : gateways()) gateway.Control(command);
  Attach();
}

std::string Conformance::FarNode() const {
  return remote() ? cluster_->gateways.back().address() + "/" : "";
}

std::string Conformance::Far(const std::string& name) const {
  return FarNode() + far_domain_.name() + "/" + name;
}

Party& Conformance::Join(Domain& domain, const EndpointOptions& options) {
  return parties_.emplace_back(Party{.endpoint = domain.CreateEndpoint(options).OrThrow()});
}

void Conformance::Leave(Party& party) {
  party->Close(Timeout::zero()).IgnoreError();
  parties_.remove_if([&](const Party& each) { return &each == &party; });
}

Peer Conformance::Resolve(Party& from, Party& to) { return from->Resolve(to->address()).OrThrow(); }

Window Conformance::Expose(Exposure exposure, size_t size, Access access) {
  return Expose(b(), a(), exposure, size, access);
}

Window Conformance::Expose(Party& owner, Party& initiator, Exposure exposure, size_t size,
                           Access access) {
  Window window{.exposure = exposure, .owner = Resolve(initiator, owner)};
  if (exposure == Exposure::kRegion) {
    window.region = far_domain_.CreateRegion(size, {"", access, access}).OrThrow();
    window.opened = near_domain_.OpenRegion(FarNode() + window.region.name()).OrThrow();
    window.bytes = window.region.bytes();
  } else if (exposure == Exposure::kGrant) {
    // Only the grant opens it.
    window.region =
        far_domain_.CreateRegion(size + 2 * kMargin, {"", Access::kNone, Access::kNone}).OrThrow();
    window.bytes = window.region.bytes().subspan(kMargin, size);
    window.key = owner->Grant(window.region, {kMargin, size, access}).OrThrow();
  } else {
    window.heap.resize(size + 2 * kMargin);
    window.bytes = std::span(window.heap).subspan(kMargin, size);
    RegistrationOptions options{.access = access};
    if (exposure == Exposure::kOffsets) options.key = next_key_++;
    window.registration = far_domain_.Register(window.bytes, options).OrThrow();
    window.key = options.key.value_or(window.registration.key());
    window.base = options.key ? 0 : reinterpret_cast<uintptr_t>(window.bytes.data());
  }
  return window;
}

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

Completion Conformance::Next(CompletionQueue& queue) {
  Completion next;
  PollUntil([&] { return queue.Poll({&next, 1}) != 0; });
  return next;
}

Event Conformance::Next(EventQueue& events) {
  std::optional<Event> next;
  PollUntil([&] { return (next = events.Poll()).has_value(); });
  return next.value_or(Event());
}

void Conformance::Exchange(Party& from, Party& to) {
  constexpr uint64_t kMark = 0x68c4a49e | kExchangeBit;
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

void Conformance::Settle() {
  Party& here = Join(near_domain_);
  Party& there = Join(far_domain_);
  for (int trip = 0; trip < 4; ++trip) {
    Exchange(here, there);
    Exchange(there, here);
  }
  Leave(here);
  Leave(there);
}

double Conformance::Metric(Party& party, const std::string& name,
                           std::vector<std::string> labels) const {
  const std::string short_name = party->name().substr(party->name().rfind('/') + 1);
  labels.push_back("endpoint=\"" + short_name + "\"");
  const std::list<TestGateway>& all = cluster_->gateways;
  return (short_name == "a" ? all.front() : all.back()).Metric("weft_endpoint_" + name, labels);
}

double Conformance::Errors(Party& party, ErrorCode cause) const {
  return Metric(party, "errors_total", {"cause=\"" + std::string(ErrorCodeName(cause)) + "\""});
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, OnOneNode, ::testing::Values(Path::kSameDomain),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, BetweenNodes,
                         ::testing::Values(Path::kOtherNode, Path::kEfaModel,
                                           Path::kEfaModelWithoutRead),
                         ::testing::PrintToStringParamName());

}  // namespace weft::testing
