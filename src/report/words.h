// Small pieces that all reports share.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

namespace tare {

inline std::string plural(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

inline std::string some_of(const std::vector<std::string>& names, size_t most) {
  const std::string rest = names.size() > most ? fmt::format(" and {} more", names.size() - most) : "";
  return fmt::format("{}{}", fmt::join(names | std::views::take(most), ", "), rest);
}

inline void add_section(std::string& text, std::string title, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) text += fmt::format("{:<10} {}\n", std::exchange(title, ""), line);
}

// Control characters in a name from a file could drive the terminal.
inline std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 127; }, '?');
  return text;
}

// A template, so that only the files that print JSON need its header.
template <class Json>
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tare
