#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "service/manifest/fields.h"
#include "service/weftctl/formats.h"
#include "weft/v1/resources.pb.h"

namespace weft::ctl {

// Every open endpoint's counters at one moment.
struct Sample {
  std::chrono::steady_clock::time_point time;
  std::map<std::string, v1::EndpointStats> endpoints;  // The key is the endpoint's name.
};

// Returns a row for each endpoint of `now`, the busiest first.
std::vector<Tree> RatesBetween(const Sample& before, const Sample& now, Style style);

}  // namespace weft::ctl
