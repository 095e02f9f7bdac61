#include "service/metrics/http_server.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <cstring>
#include <list>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"

namespace weft::metrics {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
namespace ssl = asio::ssl;
using asio::ip::tcp;
using Error = beast::error_code;

constexpr size_t kMaxConnections = 32;
constexpr size_t kMaxWaitingScrapes = 16;
constexpr std::chrono::seconds kTimeToAsk{5};
constexpr std::chrono::seconds kTimeToTakeAnswer{60};
constexpr std::chrono::milliseconds kAcceptPause{100};

// The TLS settings of the gateway's present certificate.
class TlsContexts {
 public:
  std::shared_ptr<ssl::context> For(const security::Credentials& credentials) {
    const std::shared_ptr<const security::TlsIdentity> identity = credentials.state().identity;
    if (identity == identity_) return context_;
    context_ = std::make_shared<ssl::context>(ssl::context::tls_server);
    context_->use_certificate_chain(asio::buffer(identity->pem.certificate));
    context_->use_private_key(asio::buffer(identity->pem.key), ssl::context::pem);
    context_->add_certificate_authority(asio::buffer(identity->pem.ca));
    context_->set_verify_mode(ssl::verify_peer);
    SSL_CTX_set_min_proto_version(context_->native_handle(), TLS1_2_VERSION);
    // A resumed session would pass on a certificate that has since expired.
    context_->set_options(SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context_->native_handle(), SSL_SESS_CACHE_OFF);
    identity_ = identity;
    return context_;
  }

 private:
  std::shared_ptr<const security::TlsIdentity> identity_;
  std::shared_ptr<ssl::context> context_;
};

// Scrapes run on a thread of their own, so that a slow one keeps no probe waiting.
class Scraper {
 public:
  Scraper(asio::io_context& io, Pages& pages) : io_(io), pages_(pages) {}

  // This is called, and calls `done`, on the thread of `io`.
  void Run(const Scrape& scrape, std::function<void(HttpPage)> done) {
    if (waiting_ == kMaxWaitingScrapes) return done({503, "too many scrapes are waiting\n"});
    ++waiting_;
    asio::post(thread_, [this, scrape, done = std::move(done)]() mutable {
      asio::post(io_, [this, page = pages_.Collect(scrape), done = std::move(done)]() mutable {
        --waiting_;
        done(std::move(page));
      });
    });
  }

 private:
  asio::io_context& io_;
  Pages& pages_;
  size_t waiting_ = 0;
  asio::thread_pool thread_{1};
};

// One connection, which carries one request. It lasts while an operation on it does.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(tcp::socket socket, Pages& pages, Scraper& scraper)
      : stream_(std::move(socket)), pages_(pages), scraper_(scraper) {}

  void Begin(TlsContexts& contexts) {
    stream_.expires_after(kTimeToAsk);
    if (pages_.credentials() == nullptr) return Read(stream_);
    beast::async_detect_ssl(stream_, buffer_, Then([this, &contexts](bool is_tls) {
                              if (!is_tls) return Read(stream_);
                              ShakeHands(contexts.For(*pages_.credentials()));
                            }));
  }

  void Close() { stream_.close(); }

 private:
  // Any error ends the exchange.
  template <typename Next>
  auto Then(Next next) -> std::function<void(Error, size_t)> {
    return [self = shared_from_this(), next](Error error, size_t result) {
      if (!error) next(result);
    };
  }

  void ShakeHands(std::shared_ptr<ssl::context> context) {
    context_ = std::move(context);
    tls_ = std::make_unique<ssl::stream<beast::tcp_stream&>>(stream_, *context_);
    tls_->async_handshake(ssl::stream_base::server, buffer_.data(), Then([this](size_t used) {
                            buffer_.consume(used);
                            Read(*tls_);
                          }));
  }

  template <typename Stream>
  void Read(Stream& stream) {
    http::async_read_header(stream, buffer_, parser_, Then([this, &stream](size_t /*bytes*/) {
                              Answer([this, &stream, self = shared_from_this()](HttpPage page) {
                                Write(stream, std::move(page));
                              });
                            }));
  }

  void Answer(const std::function<void(HttpPage)>& write) {
    const auto& request = parser_.get();
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return write({405, "use GET\n"});
    }
    std::optional<security::Evidence> evidence;
    if (tls_) {
      evidence = security::NamesIn(SSL_get0_peer_certificate(tls_->native_handle()));
      if (const auto field = request.find(http::field::authorization); field != request.end()) {
        evidence->authorization = field->value().to_string();
      }
    }
    const std::variant<HttpPage, Scrape> route =
        pages_.Route(request.target().to_string(), evidence);
    if (const HttpPage* page = std::get_if<HttpPage>(&route)) return write(*page);
    scraper_.Run(std::get<Scrape>(route), write);
  }

  template <typename Stream>
  void Write(Stream& stream, HttpPage page) {
    response_.result(page.code);
    response_.set(http::field::content_type, page.type);
    response_.set(http::field::allow, "GET, HEAD");
    if (page.code == 401) response_.set(http::field::www_authenticate, "Bearer");
    response_.keep_alive(false);
    response_.content_length(page.body.size());
    if (parser_.get().method() != http::verb::head) response_.body() = std::move(page.body);
    stream_.expires_after(kTimeToTakeAnswer);
    http::async_write(stream, response_, Then([](size_t /*bytes*/) {}));
  }

  beast::tcp_stream stream_;
  Pages& pages_;
  Scraper& scraper_;
  std::shared_ptr<ssl::context> context_;
  std::unique_ptr<ssl::stream<beast::tcp_stream&>> tls_;
  beast::flat_buffer buffer_;
  http::request_parser<http::empty_body> parser_;
  http::response<http::string_body> response_;
};

}  // namespace

class HttpServer::Impl {
 public:
  // The constructor lets Asio's exceptions through.
  Impl(const IpPort& address, Pages& pages) : pages_(pages), address_(address) {
    tcp::endpoint endpoint;
    sockaddr_storage name{};
    const socklen_t size = address.ToSockaddr(name);
    std::memcpy(endpoint.data(), &name, size);
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    if (!address.is_v4()) acceptor_.set_option(asio::ip::v6_only(false));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    address_.port = acceptor_.local_endpoint().port();
    Accept();
    thread_ = std::jthread([this] { Run(); });
  }

  ~Impl() { io_.stop(); }

  const IpPort& address() const { return address_; }

 private:
  struct Connection {
    asio::ip::address host;
    std::weak_ptr<Exchange> exchange;
  };

  void Run() {
    pthread_setname_np(pthread_self(), "weft-http");
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        spdlog::warn("a request to the metrics port failed: {}", error.what());
      }
    }
  }

  void Accept() {
    acceptor_.async_accept(caller_, [this](Error error, tcp::socket socket) {
      if (error) {
        // Most likely there is no descriptor for the connection, and trying again at once would
        // spin.
        pause_.expires_after(kAcceptPause);
        return pause_.async_wait([this](Error /*error*/) { Accept(); });
      }
      const asio::ip::address host = caller_.address();
      Accept();
      MakeRoom();
      const auto exchange = std::make_shared<Exchange>(std::move(socket), pages_, scraper_);
      connections_.push_back({host, exchange});
      exchange->Begin(contexts_);
    });
  }

  // Closes the oldest connection of the host that has the most, so that nobody can keep the
  // kubelet's probes out by holding connections open.
  void MakeRoom() {
    connections_.remove_if([](const Connection& each) { return each.exchange.expired(); });
    if (connections_.size() < kMaxConnections) return;
    std::map<asio::ip::address, size_t> counts;
    for (const Connection& each : connections_) ++counts[each.host];
    const auto victim = std::ranges::max_element(
        connections_, {}, [&](const Connection& each) { return counts[each.host]; });
    if (const std::shared_ptr<Exchange> exchange = victim->exchange.lock()) exchange->Close();
    connections_.erase(victim);
  }

  Pages& pages_;
  IpPort address_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  tcp::endpoint caller_;
  asio::steady_timer pause_{io_};
  TlsContexts contexts_;
  std::list<Connection> connections_;  // The oldest comes first.
  Scraper scraper_{io_, pages_};
  std::jthread thread_;
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const IpPort& address, Pages& pages) {
  try {
    return std::unique_ptr<HttpServer>(new HttpServer(std::make_unique<Impl>(address, pages)));
  } catch (const std::runtime_error& error) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address.ToString(), " (",
                                               error.what(), "): choose another --metrics-listen"));
  }
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
HttpServer::~HttpServer() = default;

IpPort HttpServer::address() const { return impl_->address(); }

}  // namespace weft::metrics
