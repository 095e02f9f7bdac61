#include "service/metrics/exposition.h"

#include <string_view>

namespace weft::metrics {

void Exposition::Add(const Metric& metric, double value, const Labels& labels,
                     std::initializer_list<Label> more) {
  const auto [index, is_new] = indexes_.try_emplace(&metric, families_.size());
  if (is_new) {
    const bool counter = std::string_view(metric.name).ends_with("_total");
    families_.push_back(
        {.name = metric.name,
         .help = metric.help,
         .type = counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge});
  }
  prometheus::ClientMetric& sample = families_[index->second].metric.emplace_back();
  sample.label.reserve(labels.size() + more.size());
  sample.label.insert(sample.label.end(), labels.begin(), labels.end());
  sample.label.insert(sample.label.end(), more);
  sample.counter.value = value;
  sample.gauge.value = value;
}

}  // namespace weft::metrics
