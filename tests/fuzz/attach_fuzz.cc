// Plays two programs that send anything, with any descriptors, to a real attach server. An input is
// a series of steps, each a Step and a chunk.
#include <poll.h>
#include <sys/mman.h>

#include <array>

#include "dataplane/base/check.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/attach_protocol.h"
#include "dataplane/formats/uplink_layout.h"
#include "service/text/quote.h"
#include "tests/fuzz/attach_gateway.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

using namespace attach;  // NOLINT(google-build-using-namespace)

enum class Action : uint8_t {
  kCall,     // Sends the chunk and waits for the answer.
  kPost,     // Sends it and goes on.
  kDie,      // The client starts afresh.
  kRestart,  // The gateway does, once in an input. Clients keep their tickets and locks.
  kDecode,   // The chunk is a packet for the library's decoder.
};

enum class Offer : uint8_t { kNone, kUplink, kDoorbell, kRegion, kUnsealed, kLock, kOwnSocket };

struct Step {
  Action action = Action::kCall;
  uint8_t client = 0;
  std::array<Offer, 2> offers{};
};

// These stand for what an input cannot know.
constexpr uint64_t kOwnEndpoint = 0x646e652d6e776f01;
constexpr uint64_t kOtherEndpoint = 0x646e652d68746f02;
constexpr uint64_t kNeighbourEndpoint = 0x646e652d69656e03;
constexpr uint64_t kStrangerEndpoint = 0x646e652d72747304;
constexpr uint64_t kOwnKey = 0x79656b2d6e776f05;
constexpr uint64_t kNeighbourKey = 0x79656b2d69656e06;
constexpr char kOwnTicket[] = "TICKET";

constexpr int kPatienceMilliseconds = 20'000;
constexpr size_t kMostSteps = 32;

AttachGateway& Gateway() {
  static AttachGateway gateway;
  return gateway;
}

void Replace(std::string& packet, const std::string& from, const std::string& to) {
  if (const size_t at = packet.find(from); at != std::string::npos) {
    packet.replace(at, from.size(), to);
  }
}

class Client {
 public:
  void Send(std::string packet, const Step& step, const Client& other) {
    for (const auto& [stand_in, value] : {std::pair(kOwnEndpoint, endpoint_),
                                          {kOtherEndpoint, other.endpoint_},
                                          {kNeighbourEndpoint, Gateway().neighbour().endpoint},
                                          {kStrangerEndpoint, Gateway().stranger().endpoint},
                                          {kOwnKey, key_},
                                          {kNeighbourKey, Gateway().neighbour().key}}) {
      // Never in the header, which the answer repeats.
      std::string fields = packet.substr(std::min(packet.size(), kHeaderBytes));
      Replace(fields, Pack(stand_in), Pack(value));
      packet.resize(std::min(packet.size(), kHeaderBytes));
      packet += fields;
    }
    Replace(packet, Chunk(kOwnTicket), Chunk(ticket_));
    if (!socket_.valid()) socket_ = Gateway().Connect();
    std::vector<int> fds;
    for (const Offer offer : step.offers) {
      if (const int fd = Descriptor(offer); fd >= 0) fds.push_back(fd);
    }
    if (!SendPacket(socket_.get(), packet, fds).ok()) return Disconnect();
    ++unanswered_;
    while (step.action == Action::kCall && unanswered_ != 0) Receive();
  }

  void Disconnect() {
    socket_.Reset();
    unanswered_ = 0;
  }

 private:
  static constexpr size_t kHeaderBytes = sizeof Header::type + sizeof Header::request;

  int Descriptor(Offer offer) {
    const auto sealed = [](UniqueFd& memory, uint64_t size) {
      if (!memory.valid()) memory = CreateSealedMemory("offered", size).OrThrow();
      return memory.get();
    };
    switch (offer) {
      case Offer::kUplink:
        return sealed(uplink_, UplinkLayout::kFileBytes);
      case Offer::kDoorbell:
        doorbell_ = CreateSocketPair().OrThrow();
        return doorbell_.first.get();
      case Offer::kRegion:
        return sealed(region_, RegionFileSize(kRegionBytes));
      case Offer::kUnsealed:
        unsealed_ = UniqueFd(memfd_create("offered", MFD_CLOEXEC));
        return unsealed_.get();
      case Offer::kLock:
        return lock_.get();
      case Offer::kOwnSocket:
        return socket_.get();
      default:
        return -1;
    }
  }

  // Every request is answered, or else the gateway hangs up.
  void Receive() {
    pollfd readable{.fd = socket_.get(), .events = POLLIN};
    WEFT_CHECK(poll(&readable, 1, kPatienceMilliseconds) != 0);
    Result<Packet> packet = ReceivePacket(socket_.get());
    if (packet.status().code() == ErrorCode::kTryAgain) return;
    if (!packet.ok()) return Disconnect();
    Decoder fields(packet->bytes);
    Header header;
    WEFT_CHECK(fields.Read(header));
    if (header.request == 0) return Gateway().CheckNothingLeaks(*packet);
    --unanswered_;
    ReplyStatus status;
    WEFT_CHECK(fields.Read(status));
    if (status.code == ErrorCode::kOk) {
      Gateway().CheckNothingLeaks(*packet);
      return Learn(header.type, fields, *packet);
    }
    // An error goes into logs and terminals, whatever the request held.
    WEFT_CHECK(status.code != ErrorCode::kInternal && packet->fds.empty());
    WEFT_CHECK(text::IsUtf8(status.message) && text::Printable(status.message) == status.message);
  }

  void Learn(Type type, Decoder& fields, Packet& packet) {
    const auto read = [&fields](auto reply) {
      WEFT_CHECK(fields.Read(reply));
      return reply;
    };
    if (type == Type::kHello) {
      ticket_ = read(Hello::Reply()).ticket;
      if (!packet.fds.empty()) lock_ = std::move(packet.fds[0]);
    } else if (type == Type::kOpenEndpoint) {
      const OpenEndpoint::Reply reply = read(OpenEndpoint::Reply());
      WEFT_CHECK(reply.name.find("/locked/") == std::string::npos);
      endpoint_ = reply.id;
    } else if (type == Type::kCreateRegion) {
      key_ = read(CreateRegion::Reply()).key;
    }
  }

  UniqueFd socket_;
  size_t unanswered_ = 0;
  UniqueFd lock_;
  UniqueFd uplink_;
  UniqueFd region_;
  UniqueFd unsealed_;
  std::pair<UniqueFd, UniqueFd> doorbell_;
  std::string ticket_;
  EndpointId endpoint_ = 0;
  RegionKey key_ = 0;
};

// What was decoded can be encoded, and comes back the same.
template <typename... Messages>
void DecodeAsEach(std::string_view packet) {
  const auto decode = [packet](auto message) {
    auto again = message;
    if (!Decoder(packet).Read(message)) return;
    const std::string encoded = Encode(message);
    WEFT_CHECK(Decoder(encoded).Read(again) && Encode(again) == encoded);
  };
  (decode(Messages()), ...);
}

void Play(ConstBytes input) {
  std::array<Client, 2> clients;
  bool restarted = false;
  Step step;
  for (size_t steps = 0; steps < kMostSteps && Take(input, step); ++steps) {
    const std::vector<std::byte> chunk = TakeChunk(input);
    const size_t index = step.client % clients.size();
    if (step.action == Action::kCall || step.action == Action::kPost) {
      clients[index].Send(std::string(AsText(chunk)), step, clients[1 - index]);
    } else if (step.action == Action::kDie) {
      clients[index] = Client();
    } else if (step.action == Action::kRestart && !std::exchange(restarted, true)) {
      Gateway().Restart();
      for (Client& client : clients) client.Disconnect();
    } else if (step.action == Action::kDecode) {
      DecodeAsEach<ReplyStatus, Hello::Reply, OpenEndpoint::Reply, Resolve::Reply,
                   CreateRegion::Reply, OpenRegion::Reply, Introduce::Reply, Introduction, Declined,
                   EndpointDeleted>(AsText(chunk));
    }
  }
}

template <typename Message>
std::string Call(const Message& message, Step step = {}) {
  return Pack(step) + Chunk(Encode(Header{Message::kType, 1}, message));
}

}  // namespace

std::vector<std::string> Seeds() {
  using Mode = OpenEndpoint::Mode;
  constexpr Step kWithUplink{.offers = {Offer::kUplink, Offer::kDoorbell}};
  constexpr Step kWithRegion{.offers = {Offer::kRegion}};
  const std::string hello = Call(Hello{.domain = kOpenDomain});
  const OpenEndpoint open{.send_queue_size = 8, .receive_queue_size = 8};
  const std::string endpoint = Call(open, kWithUplink);
  CreateRegion create{"x", kRegionBytes, Access::kReadWrite, Access::kRead};
  const std::string region = Call(create, kWithRegion);
  create.resume_key = kOwnKey;
  const auto draft = [](DraftRegion::Step step, uint8_t retain) {
    return DraftRegion{step, 1, "x", kRegionBytes, Access::kReadWrite, Access::kRead, retain};
  };

  std::vector<std::string> seeds = {
      Call(Hello{.domain = "f/locked", .token = "a-guess-at-the-token"}),
      hello + endpoint + Call(CloseEndpoint{kOwnEndpoint}) +
          Call(CloseEndpoint{kNeighbourEndpoint}),
      hello + Call(OpenEndpoint{.mode = Mode::kProvisioned, .name = "p"}, kWithUplink),
      hello + region + Call(CloseRegion{kOwnKey}) + Call(CloseRegion{kNeighbourKey}),
      hello + endpoint + Call(Hello{.domain = kOpenDomain}, {.client = 1}) +
          Call(open, {.client = 1, .offers = kWithUplink.offers}) +
          Call(Introduce{.pairs = {{kOwnEndpoint, kOtherEndpoint}}}) +
          Call(Decline{{kOwnEndpoint, kOtherEndpoint}}) +
          Call(Introduce{.pairs = {{kOwnEndpoint, kNeighbourEndpoint}, {0, 0}}}) +
          Call(Introduce{.pairs = {{kOwnEndpoint, kStrangerEndpoint}}}),
      hello + Call(create, {.action = Action::kPost, .offers = kWithRegion.offers}) +
          Pack(Step{Action::kDie}) + Chunk("") + hello + region,
      hello + endpoint + region + Pack(Step{Action::kRestart}) + Chunk("") +
          Call(Hello{.domain = kOpenDomain, .ticket = kOwnTicket}) +
          Call(OpenEndpoint{.mode = Mode::kResume, .id = kOwnEndpoint}, kWithUplink) +
          Call(create, kWithRegion) + Call(Resumed{}),
      hello + Call(draft(DraftRegion::Step::kHold, 0), kWithRegion) +
          Call(draft(DraftRegion::Step::kCommit, 0), kWithRegion) +
          Call(ResumeMapping{"r", kOwnKey}, kWithRegion),
      hello + Call(draft(DraftRegion::Step::kHold, 1)) +
          Call(draft(DraftRegion::Step::kCommit, 1), kWithRegion) +
          Call(draft(DraftRegion::Step::kDiscard, 1)),
      Pack(Step{Action::kDecode}) + Chunk(Encode(OpenRegion::Reply{"f/d/r"}))};
  for (const std::string place :
       {"", "f/locked/", "g/locked/", "node-1:7470/f/d/", "[::1]:1/f/d/"}) {
    std::string& seed = seeds.emplace_back(hello);
    seed += Call(Resolve{place + "v"});
    for (const char* region : {"w", "r"}) seed += Call(OpenRegion{place + region});
  }
  return seeds;
}

void Run(ConstBytes input) {
  Play(input);
  Gateway().CheckAtRest();
}

}  // namespace weft::fuzz
