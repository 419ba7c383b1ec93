#include "tare/check.h"

#include "binding.h"

namespace tare::python {

void bind_check(nb::module_& module) {
  nb::enum_<Severity>(module, "Severity")
      .value("error", Severity::error, "Refused, or silently computed wrong.")
      .value("warning", Severity::warning, "May be refused, wrong or slow.")
      .value("note", Severity::note, "Usually harmless.");
  report_class<Finding>(module, "Finding", "What one rule says about one node.")
      .def_ro("code", &Finding::code)
      .def_ro("severity", &Finding::severity)
      .def_ro("node", &Finding::node)
      .def_ro("reason", &Finding::reason)
      .def_ro("remedy", &Finding::remedy)
      .def_ro("fixable", &Finding::fixable);
  report_class<CheckResult>(module, "CheckResult", "With `fix`, the findings are those of the mended model.")
      .def_ro("platform", &CheckResult::platform)
      .def_ro("findings", &CheckResult::findings)
      .def_prop_ro("passed", &CheckResult::passed, "Whether there is no error, in the model or the log.");
  nb::class_<CheckOptions>(module, "CheckOptions")
      .def(nb::init())
      .def_rw("target", &CheckOptions::target)
      .def_rw("tensorrt_version", &CheckOptions::tensorrt_version)
      .def_rw("dla", &CheckOptions::dla)
      .def_rw("log", &CheckOptions::log)
      .def_rw("fixed", &CheckOptions::fixed)
      .def_rw("keep_float", &CheckOptions::keep_float)
      .def_rw("reference", &CheckOptions::reference)
      .def_rw("data", &CheckOptions::data)
      .def_rw("runtime", &CheckOptions::runtime);
  module.def("check", &check, "model"_a, "options"_a, Unlocked());
}

}  // namespace tare::python
