#pragma once

namespace weft::calls {

// A key in the trailing metadata of a call that the gateway failed as UNAVAILABLE or CANCELLED.
// gRPC gives a broken connection and a stopping server the same codes, and no sure way to tell.
inline constexpr char kAnswerMark[] = "weft-answered";

}  // namespace weft::calls
