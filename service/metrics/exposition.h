// The samples that one scrape builds.
#pragma once

#include <prometheus/metric_family.h>

#include <initializer_list>
#include <map>
#include <vector>

namespace weft::metrics {

// A counter if its name ends in _total, and otherwise a gauge.
struct Metric {
  const char* name;
  const char* help;
};

using Label = prometheus::ClientMetric::Label;
using Labels = std::vector<Label>;

class Exposition {
 public:
  // `metric` must be a constant: its address stands for it.
  void Add(const Metric& metric, double value, const Labels& labels = {},
           std::initializer_list<Label> more = {});

  std::vector<prometheus::MetricFamily> Finish() && { return std::move(families_); }

 private:
  std::map<const Metric*, size_t> indexes_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace weft::metrics
