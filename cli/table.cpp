#include "tare/table.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {
namespace {

TableOptions options;
std::vector<std::filesystem::path> inputs;
bool json = false;

CLI::App& add_verb(CLI::App& table, const char* name, const char* help, int least, int most) {
  CLI::App& command = *table.add_subcommand(name, help);
  command.add_option("tables", inputs, "Any table, statistics, a folder from tare calibrate, or a Q/DQ model")
      ->required()
      ->expected(least, most);
  add_method_option(command, options.method)
      ->description("How statistics become ranges (default: auto, as calibrate --fast)");
  return command;
}

void add_show(CLI::App& table, Action& action) {
  CLI::App& command = add_verb(table, "show", "List the ranges and scales", 1, 1);
  command.add_flag("--json", json, "Print JSON");
  command.callback([&action] {
    action = [] {
      const Table read = read_table(inputs[0], options);
      fmt::print("{}", json ? to_json(read) : to_text(read));
      return exit_done;
    };
  });
}

void add_diff(CLI::App& table, Action& action) {
  static bool all = false;
  static std::optional<double> tolerance;
  CLI::App& command = add_verb(table, "diff", "Compare two tables", 2, 2);
  command.add_option("--tolerance", tolerance, "Exit with 1 if names differ, or a range by more than this share")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--all", all, "List every difference");
  command.add_flag("--json", json, "Print JSON");
  command.callback([&action] {
    action = [] {
      const Table first = read_table(inputs[0], options);
      const TableDiff diff = diff_tables(first, read_table(inputs[1], options));
      fmt::print("{}", json ? to_json(diff) : to_text(diff, all));
      return !tolerance || diff.within(*tolerance) ? exit_done : exit_check_failed;
    };
  });
}

void add_writing(CLI::App& command, Action& action) {
  static const std::map<std::string, TableFormat> formats{{"tensorrt", TableFormat::tensorrt},
                                                          {"flatbuffers", TableFormat::flatbuffers},
                                                          {"text", TableFormat::text},
                                                          {"json", TableFormat::json}};
  static std::filesystem::path output;
  command.add_option("-o,--output", output, "The file to write")->required();
  add_choice(command, "--to", options.format, formats, "Its format (default: the input's)");
  command.add_option("--tensorrt-version", options.tensorrt_version,
                     "For a cache's header, such as 8.5.3 (default: the installed trtexec's, else the input's)");
  command.add_option("--float-model", options.float_model,
                     "Where a Q/DQ model's float form goes (default: beside the table)");
  command.callback([&action] {
    action = [] {
      fmt::print("{}", to_text(convert_tables(inputs, output, options)));
      return exit_done;
    };
  });
}

}  // namespace

void add_table(CLI::App& app, Action& action) {
  CLI::App& table = *app.add_subcommand("table", "Show, compare, merge and convert calibration tables");
  table.require_subcommand(1);
  add_show(table, action);
  add_diff(table, action);
  add_writing(add_verb(table, "merge", "Join shards' statistics exactly, or take tables' widest ranges", 1, -1),
              action);
  add_writing(add_verb(table, "convert", "Write a table, or a Q/DQ model's scales, in another format", 1, 1), action);
}

}  // namespace tare::cli
