// What each fuzz target defines, and help with taking inputs apart and putting seeds together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/bytes.h"

namespace weft::fuzz {

// Well-formed inputs to start from. Being code, they follow the formats as those change.
std::vector<std::string> Seeds();

// Aborts on a finding.
void Run(ConstBytes input);

inline std::string_view AsText(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <WireStruct... Parts>
std::string Pack(const Parts&... parts) {
  return (std::string() + ... + std::string(AsText(AsBytes(parts))));
}

// A chunk is a 16-bit size and that many bytes.
inline std::string Chunk(const std::string& bytes) {
  return Pack(static_cast<uint16_t>(bytes.size())) + bytes;
}

// Copies one off the front, so that the sanitizer sees a read past its end. It may be cut short.
inline std::vector<std::byte> TakeChunk(ConstBytes& input) {
  uint16_t size = 0;
  if (!Take(input, size)) input = {};
  const ConstBytes chunk = input.first(std::min<size_t>(size, input.size()));
  input = input.subspan(chunk.size());
  return {chunk.begin(), chunk.end()};
}

}  // namespace weft::fuzz
