#pragma once

namespace weft::calls {

// A key in the trailing metadata of a call that the gateway failed as UNAVAILABLE. gRPC gives a
// broken connection the same code, and no sure way to tell the two apart.
inline constexpr char kAnswerMark[] = "weft-answered";

}  // namespace weft::calls
