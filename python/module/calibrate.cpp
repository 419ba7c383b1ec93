#include "tare/calibrate.h"

#include "binding.h"

namespace tare::python {

void bind_calibrate(nb::module_& module) {
  nb::class_<Shard>(module, "Shard").def(nb::init<size_t, size_t>(), "index"_a, "count"_a);
  nb::class_<CalibrateOptions>(module, "CalibrateOptions")
      .def(nb::init())
      .def_rw("data", &CalibrateOptions::data)
      .def_rw("output", &CalibrateOptions::output)
      .def_rw("tensorrt_version", &CalibrateOptions::tensorrt_version)
      .def_rw("budget", &CalibrateOptions::budget)
      .def_rw("method", &CalibrateOptions::method)
      .def_rw("fast", &CalibrateOptions::fast)
      .def_rw("samples", &CalibrateOptions::samples)
      .def_rw("shard", &CalibrateOptions::shard)
      .def_rw("keep_float", &CalibrateOptions::keep_float)
      .def_rw("output_kinds", &CalibrateOptions::output_kinds)
      .def_rw("runtime", &CalibrateOptions::runtime);
  report_class<CalibrateResult>(module, "CalibrateResult", "The tables written, and how they did in a simulation.")
      .def_prop_ro("passed", &CalibrateResult::passed, "Whether they meet the budget.")
      .def_ro("files", &CalibrateResult::files)
      .def_ro("outputs", &CalibrateResult::outputs)
      .def_ro("int8_share", &CalibrateResult::int8_share, "Of the multiply-adds.")
      .def_ro("fp16_nodes", &CalibrateResult::fp16_nodes, "That the build must pin.")
      .def_ro("fp32_nodes", &CalibrateResult::fp32_nodes, "That the build must pin.")
      .def_ro("verdict", &CalibrateResult::verdict)
      .def_ro("warnings", &CalibrateResult::warnings)
      .def_ro("trtexec", &CalibrateResult::trtexec, "The command that builds the engine.");
  module.def("calibrate", &calibrate, "model"_a, "options"_a, Unlocked());
}

}  // namespace tare::python
