#include "tare/table.h"

#include "binding.h"

namespace tare::python {
namespace {

void bind_results(nb::module_& module) {
  nb::class_<Bounds>(module, "Bounds", "A tensor's range.")
      .def_ro("low", &Bounds::low)
      .def_ro("high", &Bounds::high)
      .def_prop_ro("magnitude", &Bounds::magnitude)
      .def_prop_ro("scale", &Bounds::scale, "The symmetric INT8 scale.");
  report_class<Table>(module, "Table", "The range of each tensor of a float model.")
      .def_ro("ranges", &Table::ranges)
      .def_ro("fp16_nodes", &Table::fp16_nodes)
      .def_ro("fp32_nodes", &Table::fp32_nodes)
      .def_ro("notes", &Table::notes);
  report_class<TableFiles>(module, "TableFiles", "What was written.")
      .def_ro("files", &TableFiles::files)
      .def_ro("notes", &TableFiles::notes);
  auto diff = report_class<TableDiff>(module, "TableDiff", "How two tables differ.");
  nb::class_<TableDiff::Entry>(diff, "Entry", "A tensor's magnitude in each table.")
      .def_ro("tensor", &TableDiff::Entry::tensor)
      .def_ro("first", &TableDiff::Entry::first)
      .def_ro("second", &TableDiff::Entry::second);
  diff.def_ro("equal", &TableDiff::equal)
      .def_ro("changed", &TableDiff::changed, "The largest factor first.")
      .def_ro("only_first", &TableDiff::only_first)
      .def_ro("only_second", &TableDiff::only_second)
      .def("within", &TableDiff::within, "tolerance"_a,
           "Whether both have the same tensors, and no range differs by more than this share.");
}

}  // namespace

void bind_table(nb::module_& module) {
  bind_results(module);
  nb::enum_<TableFormat>(module, "TableFormat")
      .value("tensorrt", TableFormat::tensorrt)
      .value("flatbuffers", TableFormat::flatbuffers)
      .value("text", TableFormat::text)
      .value("json", TableFormat::json);
  nb::class_<TableOptions>(module, "TableOptions")
      .def(nb::init())
      .def_rw("format", &TableOptions::format)
      .def_rw("tensorrt_version", &TableOptions::tensorrt_version)
      .def_rw("method", &TableOptions::method)
      .def_rw("float_model", &TableOptions::float_model);
  module.def("read_table", &read_table, "path"_a, "options"_a, Unlocked());
  module.def("convert_tables", &convert_tables, "inputs"_a, "output"_a, "options"_a, Unlocked());
  module.def("diff_tables", &diff_tables, "first"_a, "second"_a, "Compare two tables, tensor by tensor.");
}

}  // namespace tare::python
