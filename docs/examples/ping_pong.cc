// Run "ping_pong pong" in one terminal and "ping_pong ping [HOST:PORT/F/D/pong]" in another.
#include <weft/weft.h>

#include <iostream>

int main(int argc, char** argv) try {
  const std::string role = argc > 1 ? argv[1] : "ping";
  weft::Domain domain = weft::Domain::Attach().OrThrow();
  weft::Endpoint endpoint = domain.CreateEndpoint({.name = role}).OrThrow();
  const auto finish = [&endpoint] {
    weft::Completion done = endpoint.Wait();
    done.status.OrThrow();
    return done;
  };

  weft::Peer peer;
  if (role == "ping") peer = endpoint.Resolve(argc > 2 ? argv[2] : "pong").OrThrow();
  int ball = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    if ((turn % 2 == 0) == (role == "ping")) {
      ++ball;
      endpoint.Send(peer, {&ball, sizeof ball}, {.tag = 7}).OrThrow();
      finish();
    } else {
      endpoint.Receive({&ball, sizeof ball}, {.tag = 7, .from = peer}).OrThrow();
      peer = finish().peer;
    }
  }
  std::cout << endpoint.name() << ": the ball was hit " << ball << " times\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
