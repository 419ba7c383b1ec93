#include <charconv>
#include <ranges>

#include "command.h"

namespace tare::cli {
namespace {

template <class Number>
std::vector<Number> parse_numbers(const std::string& text, char separator) {
  std::vector<Number> numbers;
  for (const auto part : std::views::split(text, separator)) {
    const std::string word = CLI::detail::trim_copy(std::string(part.begin(), part.end()));
    const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    if (problem != std::errc{} || *end != '\0') return {};
  }
  return numbers;
}

// `read` returns whether it understood the text.
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                        const std::function<bool(const std::string&)>& read) {
  const auto set = [=](const std::string& text) {
    if (!read(text)) throw CLI::ValidationError(name, "cannot read '" + text + "'. Write it like " + form + ".");
  };
  return command.add_option_function<std::string>(name, set, help)->type_name(form);
}

void add_image_options(CLI::App& command, ImageOptions& images) {
  static const std::map<std::string, Preset> presets{{"imagenet", Preset::imagenet}, {"yolo", Preset::yolo}};
  static const std::map<std::string, Resize> resizes{
      {"stretch", Resize::stretch}, {"crop", Resize::crop}, {"letterbox", Resize::letterbox}};
  static const std::map<std::string, ChannelOrder> orders{{"rgb", ChannelOrder::rgb}, {"bgr", ChannelOrder::bgr}};
  const auto size = [&images](const std::string& text) {
    const std::vector<int> sides = parse_numbers<int>(text, text.contains('X') ? 'X' : 'x');
    if (sides.size() == 1 || sides.size() == 2) images.size = {sides.front(), sides.back()};
    return images.size.has_value();
  };
  const auto scale = [&images](const std::string& text) {
    const std::vector<double> terms = parse_numbers<double>(text, '/');
    if (terms.size() == 1 || terms.size() == 2) images.scale = terms.size() == 1 ? terms[0] : terms[0] / terms[1];
    return images.scale.has_value();
  };
  const auto list = [](std::vector<double>& field) {
    return [&field](const std::string& text) { return !(field = parse_numbers<double>(text, ',')).empty(); };
  };
  for (CLI::Option* option : {
           add_choice(command, "--preset", images.preset, presets, "A model family's usual preprocessing"),
           add_parsed(command, "--size", "640x480", "Width and height, where the model leaves them open", size),
           add_choice(command, "--resize", images.resize, resizes, "How images reach that size (default: stretch)"),
           add_choice(command, "--channels", images.channels, orders, "The model's channel order (default: rgb)"),
           add_parsed(command, "--scale", "1/255", "Multiplies pixels of 0 to 255 (default: 1/255)", scale),
           add_parsed(command, "--mean", "0.485,0.456,0.406", "Is then subtracted (default: 0)", list(images.mean)),
           add_parsed(command, "--std", "0.229,0.224,0.225", "Then divides (default: 1)", list(images.std)),
       }) {
    option->group("Images");
  }
}

}  // namespace

void add_data_options(CLI::App& command, Data& data) {
  const auto add_sources = [&data](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) data.sources.push_back({"", path});
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--data", add_sources, "Real inputs: a folder or list of images, .npz, .npy or .pb, or one stacked array")
      ->type_name("[NAME=]PATH")
      ->allow_extra_args(false);
  add_image_options(command, data.images);
}

}  // namespace tare::cli
