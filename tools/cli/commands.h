// Each function adds one subcommand, whose callback leaves its exit status in `status`.

#ifndef TOOLS_CLI_COMMANDS_H_
#define TOOLS_CLI_COMMANDS_H_

#include "CLI/CLI.hpp"

namespace rankwatch::cli {

void AddRun(CLI::App& app, int& status);
void AddAttach(CLI::App& app, int& status);
void AddStatus(CLI::App& app, int& status);
void AddInspect(CLI::App& app, int& status);
void AddAnalyze(CLI::App& app, int& status);
void AddDoctor(CLI::App& app, int& status);
void AddDemo(CLI::App& app, int& status);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_COMMANDS_H_
