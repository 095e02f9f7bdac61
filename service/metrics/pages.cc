#include "service/metrics/pages.h"

#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft::metrics {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

HttpPage AnswerProbe(const Pages::Probe& probe) {
  std::string problems = probe();
  return problems.empty() ? HttpPage{200, "ok\n"} : HttpPage{503, std::move(problems)};
}

void KeepFabric(const std::string& fabric, Families& families) {
  const prometheus::ClientMetric::Label own{"fabric", fabric};
  for (prometheus::MetricFamily& family : families) {
    std::erase_if(family.metric, [&](const prometheus::ClientMetric& series) {
      return std::ranges::find(series.label, own) == series.label.end();
    });
  }
  std::erase_if(families, [](const auto& family) { return family.metric.empty(); });
}

}  // namespace

void Pages::SetSource(const prometheus::Collectable* source) {
  const std::lock_guard lock(source_mutex_);
  source_ = source;
}

std::variant<HttpPage, Scrape> Pages::Route(
    std::string_view target, const std::optional<security::Evidence>& evidence) const {
  const std::string_view path = target.substr(0, target.find('?'));
  if (path == "/healthz") return AnswerProbe(liveness_);
  if (path == "/readyz") return AnswerProbe(readiness_);
  if (path != "/metrics") return HttpPage{404, "this port serves /metrics, /healthz and /readyz\n"};
  if (credentials_ == nullptr) return Scrape{};
  if (!evidence) {
    return HttpPage{401,
                    "/metrics needs HTTPS on this port, and a viewer's token or certificate\n"};
  }
  const absl::StatusOr<security::User> user = FindUser(*credentials_, *evidence);
  if (user.ok()) return Scrape{user->fabric};
  return HttpPage{absl::IsUnauthenticated(user.status()) ? 401U : 403U,
                  absl::StrCat(user.status().message(), "\n")};
}

HttpPage Pages::Collect(const Scrape& scrape) {
  Families families;
  {
    const std::lock_guard lock(source_mutex_);
    if (source_ == nullptr) return {503, "not ready\n"};
    families = source_->Collect();
  }
  if (!scrape.fabric.empty()) KeepFabric(scrape.fabric, families);
  return {200, prometheus::TextSerializer().Serialize(families),
          "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace weft::metrics
