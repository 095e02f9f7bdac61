#include "tests/libfabric/fixture.h"

#include <array>
#include <chrono>
#include <cstdlib>
#include <random>
#include <stdexcept>
#include <thread>

namespace weft::testing {
namespace {

bool TryRead(fid_eq* queue, ConnectionEvent& event) {
  alignas(fi_eq_cm_entry) std::array<uint8_t, 1024> buffer{};
  const ssize_t size = fi_eq_read(queue, &event.kind, buffer.data(), buffer.size(), 0);
  if (size == -FI_EAGAIN) return false;
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry failure{};
    EXPECT_EQ(fi_eq_readerr(queue, &failure, 0), sizeof(failure));
    const auto* data = static_cast<const uint8_t*>(failure.err_data);
    event = {.err = failure.err, .object = failure.fid, .data{data, data + failure.err_data_size}};
    return true;
  }
  Check(size, "fi_eq_read");
  const auto* entry = reinterpret_cast<const fi_eq_cm_entry*>(buffer.data());
  event.object = entry->fid;
  if (event.kind == FI_CONNREQ) event.info.reset(entry->info);
  event.data.assign(buffer.begin() + sizeof(*entry), buffer.begin() + size);
  return true;
}

}  // namespace

Bytes Pattern(size_t size, uint32_t seed) {
  std::minstd_rand random(seed + 1);
  Bytes bytes(size);
  for (uint8_t& byte : bytes) byte = random() >> 8;
  return bytes;
}

std::vector<iovec> Pieces(Bytes& bytes) {
  const size_t first = bytes.size() / 7;
  const size_t second = bytes.size() / 2;
  return {{bytes.data(), first},
          {bytes.data() + first, second},
          {bytes.data() + first + second, bytes.size() - first - second}};
}

void PrintTo(const Route& route, std::ostream* out) {
  *out << (route.type == FI_EP_RDM   ? "Rdm"
           : route.type == FI_EP_MSG ? "Msg"
                                     : "Dgram")
       << (route.gateways == 1 ? "OneGateway" : "TwoGateways");
}

void Provider::SetUp() {
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  setenv("FI_PROVIDER_PATH", (build / "lib").c_str(), 1);
  setenv("FI_PROVIDER", "weft", 1);
  setenv("FI_WEFT_SOCKET", Gateway(0).socket().c_str(), 1);
  const char* major = std::getenv("WEFT_TEST_LIBFABRIC_MAJOR");
  if (major != nullptr && std::to_string(FI_MAJOR(fi_version())) != major) {
    GTEST_SKIP() << "libfabric " << major << " is not installed";
  }
}

TestGateway& Provider::Gateway(int index) {
  static std::array<TestGateway, 2> gateways;
  return gateways.at(index);
}

Party& Provider::Join(const Options& options, int gateway) {
  return parties_.emplace_back(Gateway(gateway).socket(), options);
}

void Provider::Pair(const Options& options, const std::function<void(Party&)>& bind) {
  Options typed = options;
  typed.type = type_;
  a_ = &Join(typed);
  b_ = &Join(typed, gateway_of_b_);
  const auto enable = [&](Party& party) {
    if (bind) bind(party);
    Check(fi_enable(party.ep), "fi_enable");
  };
  if (type_ == FI_EP_MSG) return Connect(enable);
  for (Party* party : {a_, b_}) {
    party->OpenEndpoint();
    enable(*party);
  }
  Introduce(a(), b());
}

void Provider::Introduce(Party& left, Party& right) {
  left.peer = left.Insert(Party::NameOf(&right.ep->fid).data());
  right.peer = right.Insert(Party::NameOf(&left.ep->fid).data());
}

void Provider::Connect(const std::function<void(Party&)>& enable) {
  b().Listen();
  a().OpenEndpoint();
  enable(a());
  Check(fi_connect(a().ep, Party::NameOf(&b().pep->fid).data(), nullptr, 0), "fi_connect");
  b().OpenEndpoint(NextEvent(b(), a_).info.get());
  enable(b());
  Check(fi_accept(b().ep, nullptr, 0), "fi_accept");
  for (Party* party : {a_, b_}) {
    const ConnectionEvent event = NextEvent(*party);
    EXPECT_EQ(event.kind, FI_CONNECTED);
    EXPECT_EQ(event.object, &party->ep->fid);
  }
}

void Provider::Until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(kPatienceMs);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    for (const Party& party : parties_) party.Progress();
    std::this_thread::yield();
  }
}

Entry Provider::Next(fid_cq* queue) {
  Entry entry{};
  ssize_t result = 0;
  // The tagged format is a prefix of that of errors.
  Until([&] { return (result = fi_cq_readfrom(queue, &entry, 1, &entry.source)) != -FI_EAGAIN; });
  if (result == -FI_EAVAIL) {
    result = fi_cq_readerr(queue, &entry, 0);
    if (entry.err != FI_EADDRNOTAVAIL)
      entry.text = fi_cq_strerror(queue, entry.prov_errno, entry.err_data, nullptr, 0);
  }
  EXPECT_EQ(result, 1);
  return entry;
}

Entry Provider::Expect(fid_cq* queue, void* context, uint64_t flags) {
  Entry entry = Next(queue);
  EXPECT_EQ(entry.err, 0) << entry.text;
  EXPECT_EQ(entry.op_context, context);
  EXPECT_EQ(entry.flags, flags) << fi_tostr(&entry.flags, FI_TYPE_CQ_EVENT_FLAGS);
  return entry;
}

Entry Provider::ExpectFailure(fid_cq* queue, void* context, int error) {
  Entry entry = Next(queue);
  EXPECT_EQ(entry.err, error) << entry.text;
  EXPECT_EQ(entry.op_context, context);
  return entry;
}

bool Provider::Empty(fid_cq* queue) {
  fi_cq_tagged_entry entry;
  return fi_cq_read(queue, &entry, 1) == -FI_EAGAIN;
}

ConnectionEvent Provider::NextEvent(Party& party, Party* other) {
  ConnectionEvent event;
  Until([&] {
    if (other != nullptr && TryRead(other->eq, event)) throw std::runtime_error("a stray event");
    return TryRead(party.eq, event);
  });
  return event;
}

void Provider::Flush() {
  constexpr uint64_t kFlushTag = 0xf1f1'f1f1;
  const fi_msg_tagged receive{.addr = FI_ADDR_UNSPEC, .tag = kFlushTag, .context = Context()};
  Check(fi_trecvmsg(b().ep, &receive, FI_COMPLETION), "fi_trecvmsg");
  Check(fi_tinject(a().ep, nullptr, 0, a().peer, kFlushTag), "fi_tinject");
  Expect(b().rx, receive.context, FI_TAGGED | FI_RECV);
}

}  // namespace weft::testing
