#include "service/weftctl/command_line.h"
#include "service/weftctl/console.h"

// gRPC opens descriptors while its library loads, so main would be too late for this.
[[gnu::used, gnu::section(".preinit_array")]] static void (*const kBeforeLibraries)() =
    weft::ctl::ReserveStandardStreams;

int main(int argc, char** argv) { return weft::ctl::RunCommandLine({argv + 1, argv + argc}); }
