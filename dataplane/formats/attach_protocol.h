// What libweft and the gateway say over the attach socket, one message a packet:
//
//   u16 type | u32 request number | fields
//
// A reply repeats its request's type and number, and puts `u8 ErrorCode, string message` before
// its fields, which follow only on success. Replies may come in any order. Events have number 0.
// Numbers and plain structs go as their bytes, strings and lists as a u16 count and their items.
// Later versions append fields, so a reader ignores bytes after the last that it knows.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/shared_clock.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft::attach {

// One number covers these messages, the uplink, the pair layout and the regions' trailer.
inline constexpr uint16_t kVersion = 3;

inline constexpr uint32_t kMaxQueueSize = 1 << 20;
// The longest message that can travel whole.
inline constexpr uint32_t kMaxInlineThreshold = 8 * kKiB;

enum class Type : uint16_t {
  kHello = 1,
  kOpenEndpoint = 2,
  kCloseEndpoint = 3,
  kResolve = 4,
  kIntroduce = 5,
  kCreateRegion = 6,
  kCloseRegion = 7,
  kOpenRegion = 8,
  kResumed = 9,
  kDraftRegion = 10,
  kResumeMapping = 11,
  kDecline = 12,
  kCreateMemory = 16,
  kIntroduction = 64,
  kRestarting = 65,
  kEndpointDeleted = 66,
  kDeclined = 67,
};

// Lists a message's fields in their order on the wire.
#define WEFT_FIELDS(...)         \
  template <typename Visitor>    \
  void Visit(Visitor& visitor) { \
    visitor(__VA_ARGS__);        \
  }

struct Empty {
  WEFT_FIELDS()
};

// A client sends this first. The reply carries a descriptor, already locked by the gateway
// (F_OFD_SETLK) unless it resumes an attachment: while the client keeps that open, a new gateway
// keeps its place. A ticket that the gateway cannot honour gets kNotFound.
struct Hello {
  static constexpr Type kType = Type::kHello;
  // Every release begins with this range, so that any gateway can refuse any library in words.
  uint16_t oldest_version = kVersion;
  uint16_t newest_version = kVersion;
  std::string domain;  // "F/D".
  std::string ticket;  // What an earlier gateway process gave, or empty for a new attachment.
  std::string token;   // The domain's attach token, or empty.
  WEFT_FIELDS(oldest_version, newest_version, domain, ticket, token)

  struct Reply {
    uint16_t version = kVersion;
    std::string ticket;
    IpPort gateway;  // The address that it advertises.
    FabricId fabric = 0;
    uint32_t peer_timeout_ms = 0;
    uint32_t restart_grace_ms = 0;
    uint32_t max_unexpected_messages = 0;
    // It is 0 if the fabric's policy leaves out shm, so that local peers need the gateway too.
    uint8_t direct_local = 1;
    uint32_t inline_threshold = kMaxInlineThreshold;
    // A bit for each Transport that the fabric's policy allows and this node has.
    uint32_t transports = ~0U;
    ClockSample clock;  // The gateway's clock, at the moment of its answer.
    WEFT_FIELDS(version, ticket, gateway, fabric, peer_timeout_ms, restart_grace_ms,
                max_unexpected_messages, direct_local, inline_threshold, transports, clock)
  };
};

// Carries the uplink's memory, the gateway's end of its doorbell and, optionally, the sealed memory
// of the endpoint's WakeHints and then that of its shared bounce buffer.
struct OpenEndpoint {
  static constexpr Type kType = Type::kOpenEndpoint;
  enum class Mode : uint8_t { kCreate = 0, kProvisioned = 1, kResume = 2 };
  Mode mode = Mode::kCreate;
  std::string name;   // The name within the domain. With kCreate, empty lets the gateway choose.
  EndpointId id = 0;  // Only kResume gives it.
  // Only kCreate gives the capabilities and the sizes.
  Capabilities capabilities = Capabilities::kAll;
  uint32_t send_queue_size = 0;
  uint32_t receive_queue_size = 0;
  // One more than the NUMA node on which the program runs, or 0 if it may run anywhere.
  uint32_t numa_hint = 0;
  WEFT_FIELDS(mode, name, id, capabilities, send_queue_size, receive_queue_size, numa_hint)

  struct Reply {
    std::string name;  // "F/D/E".
    EndpointId id = 0;
    Capabilities capabilities = Capabilities::kAll;
    uint32_t send_queue_size = 0;
    uint32_t receive_queue_size = 0;
    uint64_t max_unexpected_bytes = 0;
    WEFT_FIELDS(name, id, capabilities, send_queue_size, receive_queue_size, max_unexpected_bytes)
  };
};

// By the reply, the gateway has drained the uplink and touches the endpoint's memory no more.
struct CloseEndpoint {
  static constexpr Type kType = Type::kCloseEndpoint;
  EndpointId id = 0;
  WEFT_FIELDS(id)
  using Reply = Empty;
};

// The gateway answers at once: kNotFound while no program has the endpoint open, kPeerUnreachable
// if the other gateway does not answer. The library asks again until its caller's timeout.
struct Resolve {
  static constexpr Type kType = Type::kResolve;
  std::string name;  // "E", "F/D/E" or "HOST:PORT/F/D/E".
  WEFT_FIELDS(name)

  struct Reply {
    EndpointAddress address;
    std::string name;  // "F/D/E", after "HOST:PORT/" if it is on another node.
    WEFT_FIELDS(address, name)
  };
};

// Two endpoints of this node, as the program that has the first names them.
struct PairIds {
  EndpointId own = 0;
  EndpointId peer = 0;
  auto operator<=>(const PairIds&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Asks for Introductions to be sent to both ends of each pair, the peer first. The gateway goes
// through the list until a pair fails, and refuses the request only if that is the first: with
// kPeerGone if the peer does not exist in this fabric, and with kTryAgain if it has yet to
// re-attach or is not reading its socket. The asker pays for a pair's memory, and gets
// kResourceExhausted if its quota has no room for that.
struct Introduce {
  static constexpr Type kType = Type::kIntroduce;
  // This bounds the time for which one request holds a thread of the gateway.
  static constexpr size_t kMaxPairs = 64;
  // How many Introductions the client has read from this socket. A pair among the later ones is on
  // its way already, and gets no second.
  uint64_t heard = 0;
  std::vector<PairIds> pairs;
  WEFT_FIELDS(heard, pairs)

  struct Reply {
    uint32_t introduced = 0;  // From the front of the list.
    WEFT_FIELDS(introduced)
  };
};

// The client had no room for an Introduction. The gateway tells the peer by a Declined.
struct Decline {
  static constexpr Type kType = Type::kDecline;
  PairIds pair;
  uint8_t lacks_memory = 0;  // Otherwise it lacks descriptors.
  WEFT_FIELDS(pair, lacks_memory)
  using Reply = Empty;
};

// Carries the region's sealed memory, of RegionFileSize(size) bytes. The gateway fills in the
// trailer.
struct CreateRegion {
  static constexpr Type kType = Type::kCreateRegion;
  std::string name;  // The name within the domain, or empty to let the gateway choose.
  uint64_t size = 0;
  Access domain_access = Access::kNone;
  Access fabric_access = Access::kNone;
  RegionKey resume_key = 0;  // The read-write key that an earlier gateway process gave it, or 0.
  WEFT_FIELDS(name, size, domain_access, fabric_access, resume_key)

  struct Reply {
    std::string name;   // "F/D/R".
    RegionKey key = 0;  // This key reads and writes.
    WEFT_FIELDS(name, key)
  };
};

struct CloseRegion {
  static constexpr Type kType = Type::kCloseRegion;
  RegionKey key = 0;
  WEFT_FIELDS(key)
  using Reply = Empty;
};

// The reply carries the region's descriptor if the client's domain owns it and may write it.
// The answer is kTryAgain if its owner has yet to re-attach.
struct OpenRegion {
  static constexpr Type kType = Type::kOpenRegion;
  std::string name;  // "R", "F/D/R" or "HOST:PORT/F/D/R".
  WEFT_FIELDS(name)

  struct Reply {
    std::string name;  // "F/D/R", after "HOST:PORT/" if it is on another node.
    IpPort gateway;    // The advertised address of the gateway that holds it.
    RegionKey key = 0;
    uint64_t size = 0;
    Access access = Access::kNone;
    uint64_t generation = 0;
    WEFT_FIELDS(name, gateway, key, size, access, generation)
  };
};

// Presents a region that the client maps and does not own to a new gateway, with its descriptor:
// memory that is not retained may live on nowhere else. A stale mapping gets kNotFound.
struct ResumeMapping {
  static constexpr Type kType = Type::kResumeMapping;
  std::string name;  // "F/D/R".
  RegionKey key = 0;
  WEFT_FIELDS(name, key)
  using Reply = Empty;
};

// A region that only its client sees until it is committed. Each step is safe to repeat, and
// describes the draft in full, since a new gateway knows nothing of it. Holding and committing
// carry its memory, but for the first hold of a retained draft, whose reply does.
struct DraftRegion {
  static constexpr Type kType = Type::kDraftRegion;
  enum class Step : uint8_t { kHold = 0, kCommit = 1, kDiscard = 2 };
  Step step = Step::kHold;
  uint64_t number = 0;  // The client draws it at random, and it names the draft.
  std::string name;     // The name within the domain, or empty to let the gateway choose.
  uint64_t size = 0;
  Access domain_access = Access::kNone;
  Access fabric_access = Access::kNone;
  uint8_t retain = 0;
  WEFT_FIELDS(step, number, name, size, domain_access, fabric_access, retain)
  using Reply = CreateRegion::Reply;  // The key is 0 unless it commits.
};

// The reply carries a sealed memfd without pages. It is for a program that may not make so long a
// file itself (`ulimit -f`), and that pays for the pages all the same when it allocates them.
struct CreateMemory {
  static constexpr Type kType = Type::kCreateMemory;
  uint64_t size = 0;
  WEFT_FIELDS(size)
  using Reply = Empty;
};

// The client has resumed all that it still has: the gateway frees the rest of what it reserved.
struct Resumed {
  static constexpr Type kType = Type::kResumed;
  WEFT_FIELDS()
  using Reply = Empty;
};

// An event. Both ends see introductions in one order, and use the first that both have joined.
struct Introduction {
  static constexpr Type kType = Type::kIntroduction;
  // The places of what it carries. The last two come only if the peer has them.
  struct Descriptors {
    static constexpr size_t kPair = 0;  // Sealed memory, of PairLayout::kFileBytes.
    // Within a domain, the peer's doorbell. Between two, one end of a socket pair for this pair.
    static constexpr size_t kSocket = 1;
    static constexpr size_t kWakeHints = 2;
    static constexpr size_t kBounceBuffer = 3;  // Only within a domain.
  };
  EndpointId endpoint = 0;
  EndpointId peer = 0;
  std::string peer_name;  // "F/D/E".
  uint8_t side = 0;       // 0 or 1.
  uint8_t same_domain = 0;
  uint8_t descriptors = 0;  // How many were sent.
  WEFT_FIELDS(endpoint, peer, peer_name, side, same_domain, descriptors)
};

// An event: the peer will not join the pair that it was introduced to.
struct Declined {
  static constexpr Type kType = Type::kDeclined;
  PairIds pair;
  std::string peer_name;  // "F/D/E".
  uint8_t lacks_memory = 0;
  WEFT_FIELDS(pair, peer_name, lacks_memory)
};

// An event: the gateway is stopping on purpose, so `restart_grace` applies.
struct Restarting {
  static constexpr Type kType = Type::kRestarting;
  WEFT_FIELDS()
};

// An event: an operator deleted the endpoint by force, or it broke the uplink's protocol. The
// gateway touches its memory no more.
struct EndpointDeleted {
  static constexpr Type kType = Type::kEndpointDeleted;
  EndpointId id = 0;
  std::string reason;
  WEFT_FIELDS(id, reason)
};

class Encoder {
 public:
  template <typename... Fields>
  void operator()(const Fields&... fields) {
    (Put(fields), ...);
  }
  std::string Finish() && { return std::move(bytes_); }

 private:
  // No name comes near this, and a cut message still fits a packet.
  static constexpr size_t kMaxString = 1500;

  template <WireStruct T>
  void Put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void Put(const std::string& text) {
    const auto size = static_cast<uint16_t>(std::min(text.size(), kMaxString));
    Put(size);
    bytes_.append(text, 0, size);
  }
  template <WireStruct T>
  void Put(const std::vector<T>& items) {
    Put(static_cast<uint16_t>(items.size()));
    for (const T& item : items) Put(item);
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view packet) : rest_(std::as_bytes(std::span(packet))) {}

  template <typename... Fields>
  void operator()(Fields&... fields) {
    ok_ = ok_ && (Get(fields) && ...);
  }

  // Reads a message's fields. Returns false if the packet ends first. Enums are not checked.
  template <typename Message>
  [[nodiscard]] bool Read(Message& message) {
    message.Visit(*this);
    return ok_;
  }

 private:
  template <WireStruct T>
  bool Get(T& value) {
    return Take(rest_, value);
  }
  bool Get(std::string& text) {
    uint16_t size = 0;
    if (!Get(size) || rest_.size() < size) return false;
    text.assign(reinterpret_cast<const char*>(rest_.data()), size);
    rest_ = rest_.subspan(size);
    return true;
  }
  template <WireStruct T>
  bool Get(std::vector<T>& items) {
    uint16_t count = 0;
    if (!Get(count) || rest_.size() / sizeof(T) < count) return false;
    items.resize(count);
    return std::ranges::all_of(items, [this](T& item) { return Get(item); });
  }

  ConstBytes rest_;
  bool ok_ = true;
};

struct Header {
  Type type{};
  uint32_t request = 0;
  WEFT_FIELDS(type, request)
};

struct ReplyStatus {
  ErrorCode code = ErrorCode::kOk;
  std::string message;
  WEFT_FIELDS(code, message)
};

// A request or an event is Encode(header, message), and a reply is Encode(header, status, reply).
template <typename... Parts>
std::string Encode(Parts... parts) {
  Encoder encoder;
  (parts.Visit(encoder), ...);
  return std::move(encoder).Finish();
}

}  // namespace weft::attach
