#include "service/weftctl/command_line.h"

int main(int argc, char** argv) { return weft::ctl::RunCommandLine({argv + 1, argv + argc}); }
