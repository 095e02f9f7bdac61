// Decodes a packet of the attach socket as its receiver does, and hands its text to the checks that
// the gateway makes of tickets and names. An input is a Direction and the packet.
#include <cstdlib>
#include <filesystem>

#include "dataplane/base/check.h"
#include "dataplane/shm/attach_protocol.h"
#include "service/attach/ticket.h"
#include "service/resources/names.h"
#include "service/text/quote.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

using namespace attach;  // NOLINT(google-build-using-namespace)

enum class Direction : uint8_t { kRequest, kReply };

constexpr AttachmentId kAttachment = 7;
constexpr char kDomain[] = "fabric/domain";

const TicketSigner& Signer() {
  static const TicketSigner kSigner = [] {
    std::string directory = std::filesystem::temp_directory_path() / "weft-fuzz-XXXXXX";
    WEFT_CHECK(mkdtemp(directory.data()) != nullptr);
    Result<TicketSigner> signer = TicketSigner::Open(directory + "/ticket.key");
    std::filesystem::remove_all(directory);
    return std::move(signer).OrThrow();
  }();
  return kSigner;
}

// An error goes into logs and replies, whatever the name held.
void CheckPrintable(const absl::Status& status) {
  const std::string message(status.message());
  WEFT_CHECK(text::IsUtf8(message) && text::Printable(message) == message);
}

void CheckName(const std::string& name) {
  CheckPrintable(resources::CheckId("name", name));
  CheckPrintable(resources::ParseRegionLocation("name", name).status());
  const absl::StatusOr<ShortName> parsed = resources::ParseShortName("name", name);
  CheckPrintable(parsed.status());
  WEFT_CHECK(!parsed.ok() || parsed->ToString() == name);
}

template <typename Message>
void Inspect(const Message& message) {
  if constexpr (requires { message.name; }) CheckName(message.name);
  if constexpr (std::is_same_v<Message, Hello>) {
    CheckName(message.domain);
    const std::optional<AttachmentId> id = Signer().Verify(message.ticket, message.domain);
    WEFT_CHECK(!id.has_value() || (*id == kAttachment && message.domain == kDomain));
  }
}

// What was decoded can be encoded, and comes back the same.
template <typename Message>
void Decode(Decoder& fields) {
  Message message;
  if (!fields.Read(message)) return;
  Inspect(message);
  const std::string encoded = Encode(message);
  Message again;
  WEFT_CHECK(Decoder(encoded).Read(again) && Encode(again) == encoded);
}

template <typename... Messages>
struct Protocol {
  static void Receive(Direction direction, Type type, Decoder& fields) {
    ((type == Messages::kType ? ReceiveAs<Messages>(direction, fields) : void()), ...);
  }
  static std::vector<std::string> Blanks() { return {Request(Messages())...}; }

  template <typename Message>
  static std::string Request(const Message& message) {
    return Pack(Direction::kRequest) + Encode(Header{Message::kType, 1}, message);
  }

  template <typename Message>
  static void ReceiveAs(Direction direction, Decoder& fields) {
    if (direction == Direction::kRequest) return Decode<Message>(fields);
    if constexpr (requires { typename Message::Reply; }) {
      if (ReplyStatus status; fields.Read(status)) Decode<typename Message::Reply>(fields);
    }
  }
};

using All = Protocol<Hello, OpenEndpoint, CloseEndpoint, Resolve, Introduce, CreateRegion,
                     CloseRegion, OpenRegion, Resumed, Introduction, Restarting, EndpointDeleted>;

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = All::Blanks();
  seeds.push_back(
      All::Request(Hello{.domain = kDomain, .ticket = Signer().Sign(kAttachment, kDomain)}));
  for (const char* name : {"e", "f/d/e", "node-1:7470/f/d/e", "[::1]:7470/f/d/e"}) {
    seeds.push_back(All::Request(Resolve{name}));
  }
  seeds.push_back(Pack(Direction::kReply) +
                  Encode(Header{Type::kOpenRegion, 1}, ReplyStatus{}, OpenRegion::Reply{"f/d/r"}));
  return seeds;
}

void Run(ConstBytes input) {
  Direction direction{};
  if (!Take(input, direction)) return;
  Decoder fields(AsText(input));
  if (Header header; fields.Read(header)) All::Receive(direction, header.type, fields);
}

}  // namespace weft::fuzz
