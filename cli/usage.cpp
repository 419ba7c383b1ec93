// How a command line is read, and what is said about one that cannot be. CLI11 by itself would take 0,5 for 5, 010 for
// 8, and an unset shell variable for an option left out.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "command.h"

namespace tare::cli {
namespace {

constexpr auto all = [](const auto*) { return true; };

std::string check_text(std::string& text) { return text.empty() ? "the value is empty. Give one." : ""; }

std::string check_number(std::string& text) {
  double number = 0;
  const auto [end, problem] = std::from_chars(&text[text.starts_with('+') ? 1 : 0], &text[text.size()], number);
  if (problem == std::errc{} && *end == '\0' && !std::isnan(number)) return "";
  return fmt::format("cannot read '{}'. Give a number, with a decimal point as in 0.5.", text);
}

std::string check_count(std::string& text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos)
    return fmt::format("cannot read '{}'. Give a whole number, in digits only.", text);
  text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
  return "";
}

// A type's name is such as "FLOAT:NONNEGATIVE" or "TEXT:{bgr,rgb}". The help shows only "NUMBER" or "{bgr,rgb}".
void tighten(CLI::Option& option) {
  const std::string type = option.get_type_name();
  const bool number = type.starts_with("FLOAT"), count = type.starts_with("INT") || type.starts_with("UINT");
  option.transform(CLI::Validator(number ? check_number : count ? check_count : check_text, ""));
  const std::string shown = number ? "NUMBER" : count ? "N" : type.substr(type.find(':') + 1);
  option.option_text(shown + (option.get_required() ? " REQUIRED" : ""));
}

std::string complaint(const CLI::App* command, const CLI::Error& problem) {
  std::string path = command->get_name(), text = problem.what();
  while (!command->get_subcommands().empty()) path += " " + (command = command->get_subcommands().front())->get_name();
  std::vector<std::string> verbs;
  for (const CLI::App* verb : command->get_subcommands(all)) verbs.push_back(verb->get_name());
  if (!verbs.empty()) {
    const std::vector<std::string> unread = command->remaining();
    text = unread.empty() ? "a command is missing" : fmt::format("'{}' is no command", unread.front());
    text += fmt::format(". Choose from {}.", fmt::join(verbs, ", "));
  }
  return fmt::format("tare: {}\nSee {} --help.\n", text, path);
}

}  // namespace

void read_strictly(CLI::App& command) {
  command.failure_message(complaint);
  for (CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && option->get_expected_min() > 0) tighten(*option);
  }
  for (CLI::App* verb : command.get_subcommands(std::function<bool(CLI::App*)>(all))) read_strictly(*verb);
}

}  // namespace tare::cli
