#include "service/reconciler/check.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "service/reconciler/managed_resources.h"
#include "service/reconciler/manifest_directory.h"
#include "service/text/quote.h"

namespace weft {

absl::Status CheckManifests(const std::filesystem::path& directory) {
  const auto reading = reconciler::ManifestDirectory(directory).Read({});
  if (reading == nullptr) return absl::AbortedError("the manifests changed while they were read");
  std::vector<std::string> lines;
  const auto note = [&](const absl::Status& fault) {
    const std::string line = text::Printable(absl::StrCat(fault.message()));
    if (!fault.ok() && std::ranges::count(lines, line) == 0) lines.push_back(line);
  };
  std::ranges::for_each(reading->stray_faults, note);
  for (const auto& [fabric, revision] : reading->fabrics) {
    for (const ctl::Declaration& each : revision->declarations()) {
      note(each.fault.ok() ? reconciler::CheckSettings(each) : each.fault);
    }
  }
  return lines.empty() ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
}

}  // namespace weft
