// Every operation passes through these methods. Python calls them directly, since pybind11's own
// dispatch would cost more than a short operation does.
#include "api/python/native/calls.h"

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "api/python/native/dispatcher.h"
#include "api/python/native/far_side.h"
#include "api/python/native/local_side.h"
#include "api/python/native/values.h"
#include "weft/weft.h"

namespace weft::python {
namespace {

Dispatcher& DispatcherOf(py::handle self) { return self.cast<Dispatcher&>(); }

Peer ToPeerOrAny(py::handle self, py::handle peer) {
  return peer.is_none() ? kAnyPeer : ToPeer(self, peer);
}

// `start(endpoint, options)` gets these options with the operation's context.
template <typename Options, typename Start>
py::object Post(py::handle self, const py::object& posted, Options options, Start start) {
  return DispatcherOf(self).Post(posted, [&](Endpoint& endpoint, uint64_t context) {
    options.context = context;
    return start(endpoint, options);
  });
}

py::object Send(py::handle self, py::handle to, py::handle message, py::handle tag, py::handle data,
                py::handle fence) {
  const Peer peer = ToPeer(self, to);
  const SendOptions given{.tag = ToOptionalUnsigned("tag", tag),
                          .data = ToOptionalUnsigned("data", data),
                          .fence = ToBool(fence)};
  const py::object posted = Posted::New();
  const LocalSide<const void> from(Posted::Of(posted).held, message);
  return Post(self, posted, given, [&](Endpoint& endpoint, const SendOptions& options) {
    return endpoint.Send(peer, from.buffers(), options);
  });
}

py::object Receive(py::handle self, py::handle buffers, py::handle tag, py::handle ignore,
                   py::handle source) {
  const ReceiveOptions given{.tag = ToOptionalUnsigned("tag", tag),
                             .ignore = ToUnsigned("ignore", ignore),
                             .from = ToPeerOrAny(self, source)};
  const py::object posted = Posted::New();
  const LocalSide<void> into(Posted::Of(posted).held, buffers);
  return Post(self, posted, given, [&](Endpoint& endpoint, const ReceiveOptions& options) {
    return endpoint.Receive(into.buffers(), options);
  });
}

// It reads into buffers of `void`, and writes from those of `const void`.
template <typename Void>
py::object ReadOrWrite(py::handle self, py::handle target, py::handle buffers, py::handle offset,
                       py::handle data, py::handle notify, py::handle fence) {
  const FarSide there(self, target, ToUnsigned("offset", offset));
  const RmaOptions given{.data = ToOptionalUnsigned("data", data),
                         .notify = ToPeerOrAny(self, notify),
                         .fence = ToBool(fence)};
  const py::object posted = Posted::New();
  const LocalSide<Void> here(Posted::Of(posted).held, buffers);
  return Post(self, posted, given, [&](Endpoint& endpoint, const RmaOptions& options) {
    if constexpr (std::is_const_v<Void>) {
      return endpoint.Write(there.target(), here.buffers(), options);
    } else {
      return endpoint.Read(there.target(), here.buffers(), options);
    }
  });
}

// In the order of DataType.
constexpr std::array kTypeNames{"int8",   "uint8", "int16",  "uint16",  "int32",
                                "uint32", "int64", "uint64", "float32", "float64"};
static_assert(kTypeNames.size() == static_cast<size_t>(DataType::kDouble) + 1);

DataType TypeOf(const Py_buffer& view) {
  const std::string_view format = view.format != nullptr ? view.format : "";
  const size_t first =
      format.find_first_not_of(std::endian::native == std::endian::little ? "@=<" : "@=>!");
  const auto is_one_of = [&](std::string_view letters) {
    return !format.empty() && first == format.size() - 1 &&
           letters.find(format[first]) != std::string_view::npos;
  };
  if (is_one_of("fd")) return is_one_of("f") ? DataType::kFloat : DataType::kDouble;
  if (is_one_of("bhilqnBHILQN")) {
    const int width = std::countr_zero(static_cast<size_t>(view.itemsize));
    return static_cast<DataType>(2 * width + (is_one_of("BHILQN") ? 1 : 0));
  }
  std::string message = "atomics take ";
  for (const char* name : kTypeNames) (message += name) += name != kTypeNames.back() ? ", " : " ";
  (message += "in this machine's byte order, not the format '").append(format) += "'";
  throw Error(ErrorCode::kInvalidArgument, message);
}

// Holds one of an atomic's arrays, unless it is None. `type` is that of all the arrays so far.
template <typename Void>
LocalSide<Void> HoldArray(HeldBuffers& held, py::handle array, std::optional<DataType>& type) {
  LocalSide<Void> side;
  if (array.is_none()) return side;
  const Py_buffer& view = held.Add(array, !std::is_const_v<Void>);
  const DataType found = TypeOf(view);
  if (type && *type != found) {
    std::array<std::string, 2> names{kTypeNames.at(static_cast<size_t>(*type)),
                                     kTypeNames.at(static_cast<size_t>(found))};
    std::ranges::sort(names);
    throw Error(ErrorCode::kInvalidArgument,
                "an atomic's arrays must have one type, not " + names[0] + " and " + names[1]);
  }
  type = found;
  side.AddView(view);
  return side;
}

py::object Atomic(py::handle self, py::handle target, py::handle op, py::handle operand,
                  py::handle offset, py::handle compare, py::handle result) {
  const FarSide there(self, target, ToUnsigned("offset", offset));
  const py::object posted = Posted::New();
  HeldBuffers& held = Posted::Of(posted).held;
  std::optional<DataType> type;
  const auto operands = HoldArray<const void>(held, operand, type);
  const auto compares = HoldArray<const void>(held, compare, type);
  const auto results = HoldArray<void>(held, result, type);
  if (!type) throw Error(ErrorCode::kInvalidArgument, "an atomic needs an operand or a result");
  const AtomicRequest request{static_cast<AtomicOp>(ToUnsigned("op", op)), *type,
                              operands.buffers(), compares.buffers(), results.buffers()};
  return Post(self, posted, RmaOptions(), [&](Endpoint& endpoint, const RmaOptions& options) {
    return endpoint.Atomic(there.target(), request, options);
  });
}

py::object ResultOf(py::handle self, py::handle operation, py::handle wait) {
  const Posted& posted = Posted::Of(operation);
  if (!posted.completion) {
    const Timeout timeout(ToUnsigned("a wait", wait));
    Dispatcher& dispatcher = DispatcherOf(self);
    timeout == Timeout(0) ? dispatcher.Poll() : dispatcher.Wait(dispatcher.epoch(), timeout);
  }
  return posted.completion ? Conclude(self, *posted.completion) : py::none();
}

template <typename... Handles>
py::object Spread(py::object (*method)(py::handle, Handles...), PyObject* self,
                  PyObject* const* arguments, Py_ssize_t count) {
  if (count != sizeof...(Handles)) throw py::type_error("the number of arguments is wrong");
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return method(self, arguments[kIndex]...);
  }
  (std::index_sequence_for<Handles...>());
}

template <auto kMethod>
PyObject* Enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  try {
    return Spread(kMethod, self, arguments, count).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const Error&) {
    TranslateError(std::current_exception());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <auto kMethod>
void Bind(py::handle type, const char* name) {
  // Python casts the pointer back, as METH_FASTCALL tells it to.
  static PyMethodDef definition{name, std::bit_cast<PyCFunction>(&Enter<kMethod>), METH_FASTCALL,
                                nullptr};
  type.attr(name) =
      Own(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &definition));
}

}  // namespace

void BindCalls(py::handle endpoint_class) {
  Bind<&Send>(endpoint_class, "send");
  Bind<&Receive>(endpoint_class, "receive");
  Bind<&ReadOrWrite<void>>(endpoint_class, "read");
  Bind<&ReadOrWrite<const void>>(endpoint_class, "write");
  Bind<&Atomic>(endpoint_class, "atomic");
  Bind<&ResultOf>(endpoint_class, "result");
}

}  // namespace weft::python
