// The extension module weft._native, which offers libweft's calls with plain arguments. The Python
// package checks those, and adds the rest.
//
// May use: api/include.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "api/python/native/calls.h"
#include "api/python/native/dispatcher.h"
#include "api/python/native/handle.h"
#include "api/python/native/held_buffers.h"
#include "api/python/native/parts.h"
#include "api/python/native/posted.h"
#include "api/python/native/region_object.h"
#include "api/python/native/values.h"
#include "weft/weft.h"

namespace weft::python {
namespace {

using DomainHandle = Handle<Domain>;

uint64_t FromPeer(Peer peer) { return std::bit_cast<uint64_t>(peer); }

py::bytes FromAddress(const Address& address) {
  return {reinterpret_cast<const char*>(address.bytes.data()), Address::kSize};
}

Address ToAddress(const std::string& bytes) {
  if (bytes.size() != Address::kSize) {
    throw Error(ErrorCode::kInvalidArgument, "an address has " + std::to_string(Address::kSize) +
                                                 " bytes, not " + std::to_string(bytes.size()));
  }
  Address address;
  bytes.copy(reinterpret_cast<char*>(address.bytes.data()), Address::kSize);
  return address;
}

int ExportRegion(PyObject* self, Py_buffer* view, int flags) try {
  view->obj = nullptr;
  auto& object = py::handle(self).cast<RegionObject&>();
  const std::shared_ptr<Region> region = object.handle.Share();
  if (!object.mapped) {
    throw Error(ErrorCode::kNotSupported,
                object.name +
                    " is not mapped here, since it is of another node or domain or is read-only; "
                    "use Endpoint.read() and Endpoint.write()");
  }
  object.mapping = region->KeepMapped();
  return PyBuffer_FillInfo(view, self, region->bytes().data(), region->bytes().size(), 0, flags);
} catch (const Error&) {
  TranslateError(std::current_exception());
  return -1;
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_BufferError, error.what());
  return -1;
}

struct RegistrationObject {
  RegistrationObject(const DomainHandle& domain, py::handle buffer, int access, Number key)
      : handle("registration", Register(domain, buffer, static_cast<Access>(access), key)) {}

  Registration Register(const DomainHandle& domain, py::handle buffer, Access access, Number key) {
    const Buffer memory = held.AddContiguous(buffer, Includes(access, Access::kWrite));
    return Unwrap(domain.Use([&](Domain& owner) {
      return owner.Register(memory, {.access = access, .key = key, .base = 0});
    }));
  }

  void Close() {
    if (handle.closed()) return;
    const std::shared_ptr<Registration> registration = handle.Take();
    Check(WithoutGil([&] { return registration->Close(); }));
    held.Release();
  }

  // This is declared ahead of `handle`, so that peers lose the memory before it is freed.
  HeldBuffers held;
  Handle<Registration> handle;
};

std::unique_ptr<Dispatcher> MakeEndpoint(const DomainHandle& domain, const std::string& name,
                                         bool provisioned, uint32_t send_queue_size,
                                         uint32_t receive_queue_size, bool ordered) {
  const EndpointOptions options{.name = name,
                                .send_queue_size = send_queue_size,
                                .receive_queue_size = receive_queue_size,
                                .own_queue = false,
                                .ordered = ordered};
  return std::make_unique<Dispatcher>(domain.Use([&](Domain& owner) {
    EndpointParts parts{
        Unwrap(owner.CreateQueue()), Unwrap(owner.CreateQueue()),
        Unwrap(provisioned ? owner.OpenEndpoint(name, options) : owner.CreateEndpoint(options))};
    Check(parts.endpoint.Bind(
        parts.completions, Classes::kSend | Classes::kReceive | Classes::kRead | Classes::kWrite));
    Check(parts.endpoint.Bind(parts.notifications, Classes::kRemoteRead | Classes::kRemoteWrite));
    return parts;
  }));
}

template <typename Call>
auto UseEndpoint(const Dispatcher& self, Call call) {
  return self.parts().Use([&](EndpointParts& parts) { return call(parts.endpoint); });
}

template <typename Call>
auto UseQueue(const Dispatcher& self, bool notifications, Call call) {
  return self.parts().Use([&](EndpointParts& parts) {
    return call(notifications ? parts.notifications : parts.completions);
  });
}

void BindDomain(py::module_& module) {
  py::class_<DomainHandle>(module, "Domain")
      .def(py::init([](const std::string& socket, const std::string& domain,
                       const std::string& token_file, const std::string& provider, int64_t wait) {
        const AttachOptions options{.socket = socket,
                                    .domain = domain,
                                    .timeout = Timeout(wait),
                                    .token_file = token_file,
                                    .provider = provider,
                                    .thread_safe = true,
                                    .progress = Progress::kThread};
        return DomainHandle("domain", Unwrap(WithoutGil([&] { return Domain::Attach(options); })));
      }))
      .def("name", [](const DomainHandle& self) { return self.Share()->name(); })
      .def("closed", &DomainHandle::closed)
      .def("close", [](DomainHandle& self) { self.Take(); });
}

void BindMemory(py::module_& module) {
  const py::custom_type_setup as_buffer([](PyHeapTypeObject* type) {
    type->as_buffer.bf_getbuffer = ExportRegion;
    type->ht_type.tp_as_buffer = &type->as_buffer;
  });
  py::class_<RegionObject>(module, "Region", as_buffer)
      .def(py::init([](const DomainHandle& domain, const std::string& name, Number size,
                       uint8_t domain_access, uint8_t fabric_access) {
        const RegionOptions options{name, static_cast<Access>(domain_access),
                                    static_cast<Access>(fabric_access)};
        return RegionObject(Unwrap(domain.Use([&](Domain& owner) {
          return size ? owner.CreateRegion(*size, options) : owner.OpenRegion(name);
        })));
      }))
      .def(py::init([](const DomainHandle& domain, const std::string& name, uint64_t size,
                       uint8_t domain_access, uint8_t fabric_access, bool retain) {
        const DraftOptions options{name, static_cast<Access>(domain_access),
                                   static_cast<Access>(fabric_access), retain};
        return RegionObject(
            Unwrap(domain.Use([&](Domain& owner) { return owner.DraftRegion(size, options); })));
      }))
      .def("_commit",
           [](const RegionObject& self) {
             Check(self.handle.Use([](Region& region) { return region.Commit(); }));
           })
      .def("_generation",
           [](const RegionObject& self) { return Unwrap(self.handle.Share()->Generation()); })
      .def_readonly("name", &RegionObject::name)
      .def_readonly("size", &RegionObject::size)
      .def_readonly("mapped", &RegionObject::mapped)
      .def_readonly("_access", &RegionObject::access)
      .def("_closed", [](const RegionObject& self) { return self.handle.closed(); })
      .def("_close", [](RegionObject& self) { self.handle.Take(); });

  py::class_<RegistrationObject>(module, "Registration")
      .def(py::init<const DomainHandle&, py::handle, int, Number>())
      .def("key", [](const RegistrationObject& self) { return self.handle.Share()->key(); })
      .def("closed", [](const RegistrationObject& self) { return self.handle.closed(); })
      .def("close", &RegistrationObject::Close);
}

void BindParts(py::module_& module) {
  py::class_<Parts>(module, "Parts")
      .def_static("of_ranges", &Parts::OfRanges)
      .def_static("of_array", &Parts::OfArray)
      .def_static("of_stride",
                  [](uint64_t start, uint64_t size, uint64_t step, uint64_t count) {
                    return Parts::OfStride({start, size, step, count});
                  })
      .def_static("of_pages",
                  [](py::handle packed, uint64_t start, uint64_t size, uint64_t step) {
                    HeldBuffers held;
                    const Buffer bytes = held.AddContiguous(packed, false);
                    const std::span indices(reinterpret_cast<const uint64_t*>(bytes.data()),
                                            bytes.size() / sizeof(uint64_t));
                    return Parts::OfPages(indices, {start, size, step, 1});
                  })
      .def_property_readonly("size", &Parts::size);
}

void BindPeersAndGrants(py::class_<Dispatcher>& endpoint) {
  endpoint
      .def("resolve_name",
           [](const Dispatcher& self, const std::string& name, int64_t wait) {
             return FromPeer(Unwrap(
                 UseEndpoint(self, [&](Endpoint& it) { return it.Resolve(name, Timeout(wait)); })));
           })
      .def("resolve_address",
           [](const Dispatcher& self, const std::string& bytes) {
             return FromPeer(Unwrap(
                 UseEndpoint(self, [&](Endpoint& it) { return it.Resolve(ToAddress(bytes)); })));
           })
      .def("describe",
           [](const Dispatcher& self, uint64_t peer) {
             const PeerInfo info = Unwrap(UseEndpoint(
                 self, [&](Endpoint& it) { return it.Describe(std::bit_cast<Peer>(peer)); }));
             return py::make_tuple(Text(info.name), FromAddress(info.address),
                                   TransportName(info.transport));
           })
      .def("grant",
           [](const Dispatcher& self, const RegionObject& object, uint64_t offset, Number size,
              uint8_t access, int64_t lifetime) {
             const std::shared_ptr<Region> region = object.handle.Share();
             const GrantOptions options{offset, size, static_cast<Access>(access),
                                        Timeout(lifetime)};
             return Unwrap(
                 UseEndpoint(self, [&](Endpoint& it) { return it.Grant(*region, options); }));
           })
      .def("revoke", [](const Dispatcher& self, uint64_t key, int64_t wait) {
        Check(UseEndpoint(self, [&](Endpoint& it) { return it.Revoke(key, Timeout(wait)); }));
      });
}

void BindWaiting(py::class_<Dispatcher>& endpoint) {
  endpoint.def("epoch", &Dispatcher::epoch)
      .def("listeners", &Dispatcher::listeners)
      .def("poll", &Dispatcher::Poll)
      .def("wait",
           [](Dispatcher& self, uint64_t seen, int64_t wait) { self.Wait(seen, Timeout(wait)); })
      .def("cancel",
           [](const Dispatcher& self, py::handle posted, bool spare_begun) {
             self.parts().CheckNotInherited();
             const uint64_t context = Posted::Of(posted).context;
             return !self.parts().closed() && UseEndpoint(self, [&](Endpoint& it) {
               return it.Cancel(context, {.spare_begun = spare_begun}).ok();
             });
           })
      .def("take_notification",
           [](py::handle self, int64_t wait) {
             Completion entry;
             const size_t count = UseQueue(self.cast<Dispatcher&>(), true, [&](auto& it) {
               return it.Wait({&entry, 1}, Timeout(wait));
             });
             return count != 0 ? Conclude(self, entry) : py::none();
           })
      .def("descriptor",
           [](const Dispatcher& self, bool notifications) {
             return Unwrap(UseQueue(self, notifications, [](auto& it) { return it.Descriptor(); }));
           })
      .def("ready_to_sleep", [](const Dispatcher& self, bool notifications) {
        return UseQueue(self, notifications, [](auto& it) { return it.ReadyToSleep(); });
      });
}

void BindEndpoint(py::module_& module) {
  Posted::Bind(module);
  py::class_<Dispatcher> endpoint(module, "Endpoint");
  endpoint.def(py::init(&MakeEndpoint))
      .def("name", [](const Dispatcher& self) { return self.parts().Share()->endpoint.name(); })
      .def("address",
           [](const Dispatcher& self) {
             return FromAddress(self.parts().Share()->endpoint.address());
           })
      .def("closed", [](const Dispatcher& self) { return self.parts().closed(); })
      .def("close", [](Dispatcher& self, int64_t linger) { self.Close(Timeout(linger)); });
  BindCalls(endpoint);
  BindPeersAndGrants(endpoint);
  BindWaiting(endpoint);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
  py::register_local_exception_translator(TranslateError);
  module.attr("VERSION") = WEFT_VERSION;
  py::list codes;
  for (size_t code = 0; code < kErrorCodeCount; ++code) {
    codes.append(ErrorCodeName(static_cast<ErrorCode>(code)));
  }
  module.attr("ERROR_CODES") = codes;
  module.def("use_classes", &UseClasses);
  BindDomain(module);
  BindMemory(module);
  BindParts(module);
  BindEndpoint(module);
}

}  // namespace weft::python
