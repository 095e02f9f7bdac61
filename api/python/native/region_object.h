#pragma once

#include <memory>
#include <string>
#include <utility>

#include "api/python/native/handle.h"
#include "weft/region.h"

namespace weft::python {

struct RegionObject {
  explicit RegionObject(Region region)
      : name(region.name()),
        size(region.size()),
        access(static_cast<int>(region.access())),
        mapped(!region.bytes().empty()),
        handle("region", std::move(region)) {}

  std::string name;
  size_t size;
  int access;
  bool mapped;
  Handle<Region> handle;
  // The first view sets this. numpy.ndarray(buffer=...) and others keep a reference to the exporter
  // but give its buffer back at once, so the memory must last as long as this object.
  std::shared_ptr<const void> mapping;
};

}  // namespace weft::python
