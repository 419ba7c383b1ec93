#include "tare/quantize.h"

#include "binding.h"
#include "tare/compare.h"

namespace tare::python {
namespace {

// The report is made at once or never, because the caller's data may be gone later.
struct Quantized : QuantizeResult {
  std::optional<Comparison> report;
};

Quantized quantize_and_report(const ModelSource& model, const QuantizeOptions& options, bool report) {
  Quantized result{quantize(model, options)};
  if (report) result.report = compare(model, options, result);
  return result;
}

std::optional<nb::str> notebook_view(const Quantized& result) {
  return result.report.transform([](const Comparison& report) { return framed(to_html(report)); });
}

void bind_choices(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("auto", Precision::automatic)
      .value("int8", Precision::int8)
      .value("fp16", Precision::fp16);
  nb::enum_<Method>(module, "Method")
      .value("auto", Method::automatic)
      .value("minmax", Method::minmax)
      .value("percentile", Method::percentile)
      .value("entropy", Method::entropy)
      .value("mse", Method::mse);
  nb::enum_<OutputKind>(module, "OutputKind")
      .value("image", OutputKind::image)
      .value("classes", OutputKind::classes)
      .value("detections", OutputKind::detections)
      .value("other", OutputKind::other);
}

void bind_options(nb::module_& module) {
  nb::class_<Budget>(module, "Budget")
      .def(nb::init())
      .def_rw("min_sqnr_db", &Budget::min_sqnr_db)
      .def_rw("min_psnr_db", &Budget::min_psnr_db)
      .def_rw("min_agreement", &Budget::min_agreement)
      .def_rw("metric", &Budget::metric)
      .def_rw("max_drop", &Budget::max_drop);
  nb::class_<QuantizeOptions>(module, "QuantizeOptions")
      .def(nb::init())
      .def_rw("data", &QuantizeOptions::data)
      .def_rw("target", &QuantizeOptions::target)
      .def_rw("precision", &QuantizeOptions::precision)
      .def_rw("int8_share", &QuantizeOptions::int8_share)
      .def_rw("budget", &QuantizeOptions::budget)
      .def_rw("method", &QuantizeOptions::method)
      .def_rw("fast", &QuantizeOptions::fast)
      .def_rw("tune", &QuantizeOptions::tune)
      .def_rw("fp16_io", &QuantizeOptions::fp16_io)
      .def_rw("samples", &QuantizeOptions::samples)
      .def_rw("keep_float", &QuantizeOptions::keep_float)
      .def_rw("output_kinds", &QuantizeOptions::output_kinds)
      .def_rw("table", &QuantizeOptions::table)
      .def_rw("statistics", &QuantizeOptions::statistics)
      .def_rw("plan", &QuantizeOptions::plan)
      .def_rw("save_plan", &QuantizeOptions::save_plan)
      .def_rw("report", &QuantizeOptions::report)
      .def_rw("runtime", &QuantizeOptions::runtime);
}

void bind_result(nb::module_& module) {
  nb::class_<Fidelity>(module, "Fidelity", "How close an output is to the float model's.")
      .def_ro("name", &Fidelity::name)
      .def_ro("kind", &Fidelity::kind)
      .def_ro("sqnr_db", &Fidelity::sqnr_db, "Of what the task reads, in its worst group of channels.")
      .def_ro("cosine", &Fidelity::cosine)
      .def_ro("largest_error", &Fidelity::largest_error)
      .def_ro("psnr_db", &Fidelity::psnr_db, "Of images.")
      .def_ro("agreement", &Fidelity::agreement, "Of classes and detections, from 0 to 1.");
  nb::class_<LayerChoice>(module, "LayerChoice", "The precision that a layer was given.")
      .def_ro("name", &LayerChoice::name)
      .def_ro("op", &LayerChoice::op)
      .def_ro("precision", &LayerChoice::precision)
      .def_ro("reason", &LayerChoice::reason, "Why it is not INT8.")
      .def_ro("multiply_adds", &LayerChoice::multiply_adds);
  nb::class_<DataVerdict>(module, "DataVerdict", "Whether the data is right for the model, and enough.")
      .def_prop_ro("settled", [](const DataVerdict& verdict) { return verdict.settling.settled; })
      .def_ro("warnings", &DataVerdict::warnings);
  const auto save_to = [](const Quantized& result, const std::filesystem::path& path) { save(result, path); };
  report_class<Quantized>(module, "QuantizeResult", "A quantized model, and how it did on held-out samples.")
      .def("save", save_to, "path"_a, Unlocked(), "Write the ONNX file.")
      .def_prop_ro("passed", &QuantizeResult::passed, "Whether it meets the budget, and the target will take it.")
      .def("_repr_html_", &notebook_view)
      .def_ro("report", &Quantized::report, "With report=True, the comparison with the float model.")
      .def_ro("outputs", &QuantizeResult::outputs)
      .def_ro("layers", &QuantizeResult::layers)
      .def_ro("int8_share", &QuantizeResult::int8_share, "Of the multiply-adds.")
      .def_ro("float_metric", &QuantizeResult::float_metric)
      .def_ro("metric", &QuantizeResult::metric)
      .def_ro("verdict", &QuantizeResult::verdict)
      .def_ro("warnings", &QuantizeResult::warnings)
      .def_ro("trtexec", &QuantizeResult::trtexec, "The command that builds the engine.");
}

}  // namespace

void bind_quantize(nb::module_& module) {
  bind_choices(module);
  bind_options(module);
  bind_result(module);
  module.def("quantize", &quantize_and_report, "model"_a, "options"_a, "report"_a, Unlocked());
}

}  // namespace tare::python
