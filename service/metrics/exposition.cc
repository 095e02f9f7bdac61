#include "service/metrics/exposition.h"

#include <string_view>
#include <utility>

namespace weft::metrics {

using prometheus::MetricType;

void Exposition::Add(const Metric& metric, double value, const Labels& labels,
                     std::initializer_list<Label> more) {
  const bool counter = std::string_view(metric.name).ends_with("_total");
  prometheus::ClientMetric& sample =
      NewSample(metric, counter ? MetricType::Counter : MetricType::Gauge, labels, more);
  sample.counter.value = value;
  sample.gauge.value = value;
}

void Exposition::AddHistogram(const Metric& metric, Histogram histogram, const Labels& labels,
                              std::initializer_list<Label> more) {
  NewSample(metric, MetricType::Histogram, labels, more).histogram = std::move(histogram);
}

prometheus::ClientMetric& Exposition::NewSample(const Metric& metric, MetricType type,
                                                const Labels& labels,
                                                std::initializer_list<Label> more) {
  const auto [index, is_new] = indexes_.try_emplace(&metric, families_.size());
  if (is_new) families_.push_back({.name = metric.name, .help = metric.help, .type = type});
  prometheus::ClientMetric& sample = families_[index->second].metric.emplace_back();
  sample.label.reserve(labels.size() + more.size());
  sample.label.insert(sample.label.end(), labels.begin(), labels.end());
  sample.label.insert(sample.label.end(), more);
  return sample;
}

}  // namespace weft::metrics
