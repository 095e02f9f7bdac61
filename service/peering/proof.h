// How a call and its answer prove knowledge of a fabric's secret, without revealing it.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::peering {

// The call's metadata holds both; the answer's trailing metadata holds a proof.
inline constexpr char kNonceKey[] = "weft-nonce-bin";
inline constexpr char kProofKey[] = "weft-proof-bin";

enum class Prover : uint8_t { kCaller, kCallee };

std::string NewNonce();

// HMAC-SHA256 over who speaks, the nonce, and the message's type and bytes. So a proof fits no
// other message, and an answer no other call.
std::string Prove(std::string_view secret, Prover prover, std::string_view nonce,
                  std::string_view message_type, std::string_view message);

// Compares in constant time.
bool SameProof(std::string_view a, std::string_view b);

// Both ends must arrive at the same bytes, and a map has no order unless one is asked for.
std::string SerializeForProof(const google::protobuf::MessageLite& message);

template <typename Message>
std::string Prove(std::string_view secret, Prover prover, std::string_view nonce,
                  const Message& message) {
  return Prove(secret, prover, nonce, message.GetTypeName(), SerializeForProof(message));
}

// Returns the value under `key` in gRPC's metadata, or nothing.
template <typename Metadata>
std::string_view MetadataValue(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace weft::peering
