// Each subcommand is one file that declares its options and calls the public API.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "tare/data.h"
#include "tare/fidelity.h"
#include "tare/method.h"
#include "tare/quantize.h"
#include "tare/runtime.h"
#include "tare/target.h"

namespace tare::cli {

constexpr int exit_done = 0, exit_check_failed = 1, exit_bad_input = 2, exit_interrupted = 130;

// Set by the subcommand that was chosen, and called after parsing. Returns the exit code.
using Action = std::function<int()>;

// An option that takes one of a few words.
template <class Field, class Choice>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Field& field,
                        const std::map<std::string, Choice>& choices, const std::string& help) {
  const auto set = [&field, choices](const std::string& word) { field = choices.at(word); };
  return command.add_option_function<std::string>(name, set, help)->check(CLI::IsMember(choices));
}

// Option groups that several subcommands share.
void add_data_options(CLI::App& command, Data& data);
void add_target_option(CLI::App& command, Target& target);
void add_budget_options(CLI::App& command, Budget& budget, std::vector<std::string>& keep_float);
CLI::Option* add_method_option(CLI::App& command, Method& method);
// Sets 0 for "all".
CLI::Option* add_samples_option(CLI::App& command, const std::function<void(size_t)>& set);
void add_calibration_options(CLI::App& command, Method& method, std::optional<size_t>& samples);
void add_output_kind_option(CLI::App& command, std::map<std::string, OutputKind>& kinds);
// Also installs the progress bar, through which Ctrl-C cancels the work.
void add_runtime_options(CLI::App& command, Runtime& runtime);

// Call it once all options are declared: refuses values that would be misread, and words the usage errors.
void read_strictly(CLI::App& command);

// Thrown out of the library by the progress callback.
struct Interrupted {};
// Erases the progress bar. Call it before printing.
void clear_progress();

void add_quantize(CLI::App& app, Action& action);
void add_calibrate(CLI::App& app, Action& action);
void add_table(CLI::App& app, Action& action);
void add_compare(CLI::App& app, Action& action);
void add_check(CLI::App& app, Action& action);
void add_extract(CLI::App& app, Action& action);
void add_build(CLI::App& app, Action& action);
void add_bench(CLI::App& app, Action& action);

}  // namespace tare::cli
