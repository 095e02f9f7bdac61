// The samples that one scrape builds.
#pragma once

#include <prometheus/metric_family.h>

#include <initializer_list>
#include <map>
#include <vector>

namespace weft::metrics {

// Unless it is added as a histogram: a counter if its name ends in _total, and otherwise a gauge.
// `./dev reference` lists each constant under the "Reference:" comment that comes before it.
struct Metric {
  const char* name;
  const char* help;
  // The names of its labels beyond those of its section. A test compares them with a scrape.
  const char* labels = "";
};

using Label = prometheus::ClientMetric::Label;
using Labels = std::vector<Label>;
using Histogram = prometheus::ClientMetric::Histogram;

class Exposition {
 public:
  // `metric` must be a constant: its address stands for it.
  void Add(const Metric& metric, double value, const Labels& labels = {},
           std::initializer_list<Label> more = {});
  void AddHistogram(const Metric& metric, Histogram histogram, const Labels& labels,
                    std::initializer_list<Label> more);

  std::vector<prometheus::MetricFamily> Finish() && { return std::move(families_); }

 private:
  prometheus::ClientMetric& NewSample(const Metric& metric, prometheus::MetricType type,
                                      const Labels& labels, std::initializer_list<Label> more);

  std::map<const Metric*, size_t> indexes_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace weft::metrics
