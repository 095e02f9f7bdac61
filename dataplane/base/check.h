// Holds what the rest of the dataplane stands on and that knows nothing of fabrics: the operating
// system, containers, the one executor and the SIGBUS guard. This file has the checks that all use.
//
// May use: api/include.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "weft/status.h"

// Guards our own invariants, in every build. It must never test what a client or a peer controls.
#define WEFT_CHECK(condition)                                                                  \
  do {                                                                                         \
    if (!(condition)) [[unlikely]] {                                                           \
      std::fprintf(stderr, "weft: %s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                            \
    }                                                                                          \
  } while (false)

// Both of these macros work with weft::Status and absl::Status alike.
#define WEFT_RETURN_IF_ERROR(expression)                                        \
  do {                                                                          \
    if (auto weft_status = (expression); !weft_status.ok()) return weft_status; \
  } while (false)

#define WEFT_ASSIGN_OR_RETURN(target, expression) \
  WEFT_ASSIGN_THROUGH(WEFT_JOIN(weft_result_, __LINE__), target, expression)

#define WEFT_JOIN(a, b) WEFT_JOIN_EXPANDED(a, b)
#define WEFT_JOIN_EXPANDED(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WEFT_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                           \
  if (!result.ok()) return result.status();             \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
