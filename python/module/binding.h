// The native half of the Python package: the public structs and functions under their C++ names, and nothing else.
// python/tare adds keyword arguments, and turns Python's many kinds of data into `Data::load`.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace tare::python {

namespace nb = nanobind;
using namespace nb::literals;

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// Names in a model, and so in reports and messages, need not be UTF-8.
nb::str decoded(std::string_view text);

// A whole page in a frame, which keeps its styles and scripts apart from a notebook's.
nb::str framed(std::string_view page);

// Shows a result as the command does.
template <class Result>
nb::class_<Result> report_class(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Result> type(module, name, doc);
  type.def("__repr__", [](const Result& result) { return decoded(to_text(result)); });
  if constexpr (requires(Result result) { to_json(result); }) {
    type.def("to_json", [](const Result& result) { return decoded(to_json(result)); }, "As the command's --json.");
  }
  if constexpr (requires(Result result) { to_html(result); }) {
    type.def("to_html", [](const Result& result) { return decoded(to_html(result)); }, "As the command's --report.");
    type.def("_repr_html_", [](const Result& result) { return framed(to_html(result)); });
  }
  return type;
}

void bind_inputs(nb::module_& module);
void bind_check(nb::module_& module);
void bind_table(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_calibrate(nb::module_& module);
void bind_compare(nb::module_& module);

}  // namespace tare::python
