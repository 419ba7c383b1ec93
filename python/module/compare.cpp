#include "tare/compare.h"

#include "binding.h"

namespace tare::python {
namespace {

void bind_result(nb::module_& module) {
  nb::class_<LayerError>(module, "LayerError", "What one layer of the float model adds to the error.")
      .def_ro("name", &LayerError::name)
      .def_ro("op", &LayerError::op)
      .def_ro("precision", &LayerError::precision)
      .def_ro("share", &LayerError::share, "Of the final output error.")
      .def_ro("confirmed", &LayerError::confirmed, "Whether real runs gave the share, or else gradients.");
  nb::class_<OutputError, Fidelity>(module, "OutputError", "How close an output is to the float model's.")
      .def_ro("mean_shift", &OutputError::mean_shift, "Of each channel.")
      .def_ro("colour_shift", &OutputError::colour_shift, "Of images, in words.");
  report_class<Comparison>(module, "Comparison", "Where a model lost its accuracy.")
      .def_prop_ro("passed", &Comparison::passed, "Whether it is within atol, rtol and min_sqnr.")
      .def_ro("outputs", &Comparison::outputs)
      .def_ro("layers", &Comparison::layers, "The worst first.")
      .def_ro("diagnosis", &Comparison::diagnosis)
      .def_ro("remedy", &Comparison::remedy, "A command.")
      .def_ro("warnings", &Comparison::warnings);
}

}  // namespace

void bind_compare(nb::module_& module) {
  bind_result(module);
  nb::class_<CompareOptions>(module, "CompareOptions")
      .def(nb::init())
      .def_rw("other", &CompareOptions::other)
      .def_rw("table", &CompareOptions::table)
      .def_rw("outputs", &CompareOptions::outputs)
      .def_rw("data", &CompareOptions::data)
      .def_rw("samples", &CompareOptions::samples)
      .def_rw("output_kinds", &CompareOptions::output_kinds)
      .def_rw("atol", &CompareOptions::atol)
      .def_rw("rtol", &CompareOptions::rtol)
      .def_rw("min_sqnr_db", &CompareOptions::min_sqnr_db)
      .def_rw("report", &CompareOptions::report)
      .def_rw("pictures", &CompareOptions::pictures)
      .def_rw("save_inputs", &CompareOptions::save_inputs)
      .def_rw("runtime", &CompareOptions::runtime);
  module.def("compare", nb::overload_cast<const ModelSource&, const CompareOptions&>(&compare), "model"_a, "options"_a,
             Unlocked());
}

}  // namespace tare::python
