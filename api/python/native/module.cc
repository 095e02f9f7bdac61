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
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "api/python/native/dispatcher.h"
#include "api/python/native/handle.h"
#include "api/python/native/held_buffers.h"
#include "weft/weft.h"

namespace weft::python {
namespace {

using Number = std::optional<uint64_t>;
using DomainHandle = Handle<Domain>;

Peer ToPeer(uint64_t number) { return std::bit_cast<Peer>(number); }
uint64_t FromPeer(Peer peer) { return std::bit_cast<uint64_t>(peer); }

// Messages can quote what a peer sent, which need not be UTF-8.
py::object Text(std::string_view text) {
  return py::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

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

py::object Outcome(const std::optional<Completion>& done) {
  if (!done) return py::none();
  const Status& status = done->status;
  return py::make_tuple(static_cast<int>(status.code()),
                        status.ok() ? py::str() : Text(status.message()), done->size,
                        done->message_size, done->tagged ? Number(done->tag) : Number(),
                        done->has_data ? Number(done->data) : Number(), FromPeer(done->peer));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
void TranslateError(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const py::object type =
        py::module_::import("weft.errors").attr("class_of")(static_cast<int>(error.code()));
    PyErr_SetObject(type.ptr(), Text(error.what()).ptr());
  }
}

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
    const Buffer memory = held.Add(buffer, Includes(access, Access::kWrite));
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

// A place is a region or else a peer and a key, then an offset, and the ranges that count from it.
using Place = std::tuple<const RegionObject*, uint64_t, uint64_t, uint64_t, Ranges>;
// The extras are the data, the peer to notify, and whether to fence.
using Extras = std::tuple<Number, uint64_t, bool>;

// `start(endpoint, target, options)` posts a read, a write or an atomic.
template <typename Start>
std::shared_ptr<Posted> PostRma(Dispatcher& self, std::shared_ptr<Posted> posted,
                                const Place& place, const Extras& extras, Start start) {
  const RegionObject* object = std::get<0>(place);
  const std::shared_ptr<Region> region = object != nullptr ? object->handle.Share() : nullptr;
  const Peer peer = ToPeer(std::get<1>(place));
  const uint64_t key = std::get<2>(place);
  const uint64_t base = std::get<3>(place);
  const Ranges& ranges = std::get<4>(place);
  std::vector<RemoteRange> list;
  if (ranges) {
    for (const auto& [offset, size] : *ranges) {
      if (base + offset < base) throw Error(ErrorCode::kOutOfRange, "an offset exceeds 64 bits");
      list.push_back({base + offset, size, key});
    }
    // libweft takes no empty list.
    if (list.empty()) list.push_back({base, 0, key});
  }
  const Target target = region != nullptr ? (ranges ? Target(*region, list) : Target(*region, base))
                                          : (ranges ? Target(peer, list) : Target(peer, key, base));
  return self.Post(std::move(posted), [&](Endpoint& endpoint, uint64_t context) {
    return start(endpoint, target,
                 RmaOptions{.context = context,
                            .data = std::get<0>(extras),
                            .notify = ToPeer(std::get<1>(extras)),
                            .fence = std::get<2>(extras)});
  });
}

// A lone buffer takes libweft's faster path.
template <typename Void>
BasicBuffers<Void> Joined(const std::vector<BasicBuffer<Void>>& pieces) {
  if (pieces.size() == 1) return {pieces[0].data(), pieces[0].size()};
  return pieces;
}

std::shared_ptr<Posted> Send(Dispatcher& self, uint64_t to, const Pieces& message, Number tag,
                             Number data, bool fence) {
  const auto posted = std::make_shared<Posted>();
  const auto from = posted->held.AddAll<ConstBuffer>(message);
  return self.Post(posted, [&](Endpoint& endpoint, uint64_t context) {
    return endpoint.Send(ToPeer(to), Joined(from),
                         {.tag = tag, .context = context, .data = data, .fence = fence});
  });
}

std::shared_ptr<Posted> Receive(Dispatcher& self, const Pieces& buffers, Number tag,
                                uint64_t ignore, uint64_t from) {
  const auto posted = std::make_shared<Posted>();
  const auto into = posted->held.AddAll<Buffer>(buffers);
  return self.Post(posted, [&](Endpoint& endpoint, uint64_t context) {
    return endpoint.Receive(
        Joined(into), {.tag = tag, .ignore = ignore, .from = ToPeer(from), .context = context});
  });
}

std::shared_ptr<Posted> Read(Dispatcher& self, const Place& place, const Pieces& buffers,
                             const Extras& extras) {
  const auto posted = std::make_shared<Posted>();
  const auto into = posted->held.AddAll<Buffer>(buffers);
  return PostRma(self, posted, place, extras,
                 [&](Endpoint& endpoint, const Target& target, const RmaOptions& options) {
                   return endpoint.Read(target, Joined(into), options);
                 });
}

std::shared_ptr<Posted> Write(Dispatcher& self, const Place& place, const Pieces& buffers,
                              const Extras& extras) {
  const auto posted = std::make_shared<Posted>();
  const auto from = posted->held.AddAll<ConstBuffer>(buffers);
  return PostRma(self, posted, place, extras,
                 [&](Endpoint& endpoint, const Target& target, const RmaOptions& options) {
                   return endpoint.Write(target, Joined(from), options);
                 });
}

std::shared_ptr<Posted> Atomic(Dispatcher& self, const Place& place, uint8_t op, uint8_t type,
                               const Pieces& operand, const Pieces& compare, const Pieces& result,
                               const Extras& extras) {
  const auto posted = std::make_shared<Posted>();
  const auto operands = posted->held.AddAll<ConstBuffer>(operand);
  const auto compares = posted->held.AddAll<ConstBuffer>(compare);
  const auto results = posted->held.AddAll<Buffer>(result);
  const AtomicRequest request{static_cast<AtomicOp>(op), static_cast<DataType>(type),
                              Joined(operands), Joined(compares), Joined(results)};
  return PostRma(self, posted, place, extras,
                 [&](Endpoint& endpoint, const Target& target, const RmaOptions& options) {
                   return endpoint.Atomic(target, request, options);
                 });
}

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
    Check(parts.endpoint.Bind(parts.notifications, Classes::kRemoteWrite));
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
             const PeerInfo info =
                 Unwrap(UseEndpoint(self, [&](Endpoint& it) { return it.Describe(ToPeer(peer)); }));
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
           [](const Dispatcher& self, const Posted& posted) {
             self.parts().CheckNotInherited();
             return !self.parts().closed() &&
                    UseEndpoint(self, [&](Endpoint& it) { return it.Cancel(posted.context).ok(); });
           })
      .def("take_notification",
           [](const Dispatcher& self, int64_t wait) {
             return Outcome(UseQueue(self, true, [&](CompletionQueue& queue) {
               Completion entry;
               const size_t count = queue.Wait({&entry, 1}, Timeout(wait));
               return count != 0 ? std::optional(entry) : std::nullopt;
             }));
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
  py::class_<Posted, std::shared_ptr<Posted>>(module, "Posted")
      .def("done", [](const Posted& self) { return self.completion.has_value(); })
      .def("outcome", [](const Posted& self) { return Outcome(self.completion); })
      .def("listeners", [](const Posted& self) { return self.listeners; });

  py::class_<Dispatcher> endpoint(module, "Endpoint");
  endpoint.def(py::init(&MakeEndpoint))
      .def("name", [](const Dispatcher& self) { return self.parts().Share()->endpoint.name(); })
      .def("address",
           [](const Dispatcher& self) {
             return FromAddress(self.parts().Share()->endpoint.address());
           })
      .def("closed", [](const Dispatcher& self) { return self.parts().closed(); })
      .def("close", [](Dispatcher& self, int64_t linger) { self.Close(Timeout(linger)); })
      .def("send", &Send)
      .def("receive", &Receive)
      .def("read", &Read)
      .def("write", &Write)
      .def("atomic", &Atomic);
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
  BindDomain(module);
  BindMemory(module);
  BindEndpoint(module);
}

}  // namespace weft::python
