// The frame around state that a stopping gateway saves for its successor.
#pragma once

#include <xxhash.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/text.h"
#include "weft/status.h"

namespace weft::gateway {

inline void AppendBytes(std::string& out, ConstBytes bytes) {
  out.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

inline Status SavedStateIsDamaged() { return {ErrorCode::kDataLoss, "it is damaged"}; }

// Each kind of state has a header of its own, with no checksum yet, that frames and opens it.
struct SavedStateHeader {
  std::string Frame(std::string state) const {
    const SavedStateHeader header{magic, version, XXH3_64bits(state.data(), state.size())};
    state.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
    return state;
  }

  // Returns the state that was framed.
  Result<ConstBytes> Open(std::string_view saved) const {
    ConstBytes state = std::as_bytes(std::span(saved));
    SavedStateHeader found;
    if (!Take(state, found) || found.magic != magic) return SavedStateIsDamaged();
    if (found.version != version) {
      return Status(ErrorCode::kNotSupported,
                    Concat("another release saved it, in version ", found.version,
                           ", and this gateway reads version ", version));
    }
    if (found.checksum != XXH3_64bits(state.data(), state.size())) return SavedStateIsDamaged();
    return state;
  }

  uint32_t magic = 0;
  uint32_t version = 0;
  uint64_t checksum = 0;  // It is the XXH3 of all that follows.
};

// Makes one of the states of one kind that the shards have saved. Each is a list, or is empty.
inline std::string JoinSavedStates(const std::vector<std::string>& parts) {
  SavedStateHeader header;
  std::string lists;
  for (const std::string& part : parts) {
    ConstBytes list = std::as_bytes(std::span(part));
    if (Take(list, header)) AppendBytes(lists, list);
  }
  return lists.empty() ? lists : header.Frame(std::move(lists));
}

}  // namespace weft::gateway
