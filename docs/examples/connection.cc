// A client connects to a listener, whose program accepts on another endpoint.
#include <weft/weft.h>

#include <iostream>
#include <string_view>

int main() try {
  weft::Domain domain = weft::Domain::Attach().OrThrow();
  weft::EventQueue events = domain.CreateEventQueue({.peer_events = false}).OrThrow();
  weft::Endpoint listener = domain.CreateEndpoint({.name = "service"}).OrThrow();
  weft::Endpoint server = domain.CreateEndpoint().OrThrow();
  weft::Endpoint client = domain.CreateEndpoint({.id = 1}).OrThrow();
  for (weft::Endpoint* endpoint : {&listener, &server, &client}) endpoint->Bind(events).OrThrow();

  listener.Listen().OrThrow();
  client.Connect(domain.Resolve("service").OrThrow(), std::string_view("hello")).OrThrow();
  while (true) {
    const weft::Event event = events.Wait().OrThrow();  // Advances all three.
    event.status.OrThrow();
    if (event.kind == weft::Event::Kind::kConnectionRequest) {
      server.Accept(event.request, event.data).OrThrow();
    } else if (event.kind == weft::Event::Kind::kConnected && event.endpoint == 1) {
      std::cout << "connected, with " << event.data.size() << " bytes of private data\n";
      return 0;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
