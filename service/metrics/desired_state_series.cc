#include "service/metrics/desired_state_series.h"

#include "service/reconciler/reconciler.h"

namespace weft::metrics {
namespace {

// Reference: With manifests. Only a gateway with `--manifest-dir` has these, and it has the last
// two once it has applied a manifest.
constexpr Metric kFailing = {"weft_desired_state_failing",
                             "1 while the manifests that are there now cannot be applied."};
constexpr Metric kFabricFailing = {"weft_desired_state_fabric_failing",
                                   "1 while this fabric's manifests cannot be applied.", "fabric"};
constexpr Metric kPending = {"weft_desired_state_pending_deletions",
                             "Resources that have left the manifests, and are still in use."};
constexpr Metric kChanges = {
    "weft_desired_state_changes_total",
    "Each create, update and delete made to follow the manifests, repairs included.", "action"};
constexpr Metric kApplied = {"weft_desired_state_applied_timestamp_seconds",
                             "When the manifests in force were applied, in Unix time."};
constexpr Metric kInfo = {"weft_desired_state_info",
                          "Always 1. Its label is the digest of the manifests in force.", "digest"};

}  // namespace

void AddDesiredStateSeries(const Reconciler& reconciler, Exposition& out) {
  const Reconciler::Report report = reconciler.report();
  out.Add(kFailing, report.failing ? 1 : 0);
  for (const std::string& fabric : report.fabrics) {
    out.Add(kFabricFailing, report.state.fabric_errors().count(fabric), {{"fabric", fabric}});
  }
  out.Add(kPending, report.pending_deletions);
  out.Add(kChanges, report.changes.creations, {{"action", "create"}});
  out.Add(kChanges, report.changes.updates, {{"action", "update"}});
  out.Add(kChanges, report.changes.deletions, {{"action", "delete"}});
  if (report.state.applied_digest().empty()) return;
  out.Add(kApplied, report.state.applied_time().seconds());
  out.Add(kInfo, 1, {{"digest", report.state.applied_digest()}});
}

}  // namespace weft::metrics
