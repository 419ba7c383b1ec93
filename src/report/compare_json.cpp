// JSON for `tare compare`, and the HTML report, which is the same JSON with a page that draws it.
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <nlohmann/json.hpp>

#include "report/words.h"
#include "tare/compare.h"

namespace tare {
namespace {

using Json = nlohmann::ordered_json;

constexpr unsigned char page[] = {
#embed "page/report.html"
    , 0};
constexpr unsigned char style[] = {
#embed "page/report.css"
    , 0};
constexpr unsigned char script[] = {
#embed "page/report.js"
    , 0};

Json maybe(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::string base64(const std::vector<uint8_t>& bytes) {
  return absl::Base64Escape(std::string(bytes.begin(), bytes.end()));
}

Json output_json(const OutputError& output, bool pictures) {
  Json worst = Json::array();
  for (const auto& [sample, db] : output.worst_samples) worst.push_back({{"sample", sample}, {"sqnr_db", db}});
  Json json{{"name", output.name},
            {"kind", kind_name(output.kind)},
            {"measured", output.measured},
            {"sqnr_db", output.sqnr_db},
            {"raw_sqnr_db", output.raw_sqnr_db},
            {"cosine", output.cosine},
            {"largest_error", output.largest_error},
            {"psnr_db", maybe(output.psnr_db)},
            {"colour_cast", maybe(output.colour_cast)},
            {"colour_shift", output.colour_shift},
            {"channel_shift", output.channel_shift},
            {"agreement", maybe(output.agreement)},
            {"kl", maybe(output.kl)},
            {"elements", output.elements},
            {"beyond_tolerance", output.beyond_tolerance},
            {"worst_samples", worst},
            {"mean_shift", output.mean_shift}};
  if (const auto& [width, height, expected, actual] = output.picture; pictures && width > 0)
    json["picture"] = {
        {"width", width}, {"height", height}, {"expected", base64(expected)}, {"actual", base64(actual)}};
  return json;
}

Json layer_json(const LayerError& layer, bool pictures) {
  Json json{
      {"name", layer.name},
      {"op", layer.op},
      {"position", layer.position},
      {"precision", layer.precision},
      {"reason", layer.reason},
      {"share", layer.share},
      {"confirmed", layer.confirmed},
      {"from",
       {{"rounding", layer.rounding}, {"clipping", layer.clipping}, {"weights", layer.weights}, {"fp16", layer.fp16}}},
      {"alone_db", maybe(layer.alone_db)},
      {"added_db", maybe(layer.added_db)},
      {"activation_db", maybe(layer.activation_db)},
      {"weights_db", maybe(layer.weights_db)},
      {"accumulated_db", maybe(layer.accumulated_db)},
      {"activation", nullptr}};
  if (!layer.activation) return json;
  const LayerError::Activation& a = *layer.activation;
  json["activation"] = {{"name", a.name},       {"range", {a.low, a.high}}, {"values", {a.lowest, a.highest}},
                        {"clipped", a.clipped}, {"overflows", a.overflows}, {"also_read_by", a.also_read_by}};
  if (pictures) json["activation"]["histogram"] = a.histogram;
  return json;
}

Json comparison_json(const Comparison& c, bool pictures) {
  Json outputs = Json::array(), layers = Json::array();
  for (const OutputError& output : c.outputs) outputs.push_back(output_json(output, pictures));
  for (const LayerError& layer : c.layers) layers.push_back(layer_json(layer, pictures));
  return {{"reference", c.reference},
          {"other", c.other},
          {"samples", c.samples},
          {"probed_samples", c.probed_samples},
          {"preprocessing", c.preprocessing},
          {"warnings", c.warnings},
          {"checked", c.checked},
          {"passed", c.passed()},
          {"failures", c.failures},
          {"diagnosis", c.diagnosis},
          {"remedy", c.remedy},
          {"unexplained", c.unexplained},
          {"rescaled", c.rescaled},
          {"unpaired", {{"reference", c.only_in_reference}, {"other", c.only_in_other}}},
          {"outputs", outputs},
          {"layers", layers}};
}

}  // namespace

std::string to_json(const Comparison& comparison) { return dump(comparison_json(comparison, false)); }

std::string to_html(const Comparison& comparison) {
  Json json = comparison_json(comparison, true);
  json["int8_share"] = maybe(comparison.int8_share);
  json["trade_off"] = Json::array();
  for (const TradeOff& point : comparison.trade_off)
    json["trade_off"].push_back(
        {{"share", point.int8_share}, {"sqnr_db", point.sqnr_db}, {"measured", point.measured}});
  // Without a '<', no name can end the element that holds the data. The script puts names into the page only as text.
  const std::string data =
      absl::StrReplaceAll(json.dump(-1, ' ', false, Json::error_handler_t::replace), {{"<", "\\u003c"}});
  const auto text = [](const unsigned char* bytes) { return std::string_view(reinterpret_cast<const char*>(bytes)); };
  return absl::StrReplaceAll(text(page),
                             {{"/*style*/", text(style)}, {"/*data*/", data}, {"/*script*/", text(script)}});
}

}  // namespace tare
