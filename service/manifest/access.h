// The part of a manifest that must not wait for the rest: what takes access away.
#pragma once

#include "absl/status/statusor.h"
#include "service/manifest/plan.h"

namespace weft::ctl {

// Whether the resource has the secret or token that is declared for it. Changes nothing.
absl::StatusOr<bool> HasDeclaredSecret(PlanTarget& target, const Declaration& wanted);

// Gives an existing resource each declared setting that shuts somebody out: another secret or
// token, fewer user ids, `closed`, or less access to a region. Each is changed by itself and never
// undone, and a declaration with a fault counts as far as it is known. Returns the first failure.
absl::Status TakeAccessAway(PlanTarget& target, const Declaration& wanted);

}  // namespace weft::ctl
