#include "binding.h"
#include "tare/error.h"
#include "tare/runtime.h"

namespace tare::python {
namespace {

template <class Exception>
void bind_exception(nb::module_& module, const std::string& name, PyObject* base, const char* doc) {
  const std::string full_name = nb::cast<std::string>(module.attr("__name__")) + "." + name;
  PyObject* type = PyErr_NewExceptionWithDoc(full_name.c_str(), doc, base, nullptr);
  module.attr(name.c_str()) = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& problem) {
      PyErr_SetObject(static_cast<PyObject*>(python_type), decoded(problem.what()).ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

}  // namespace

nb::str decoded(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::str framed(std::string_view page) {
  const nb::str frame("<iframe sandbox='allow-scripts' style='width:100%;height:40em;border:0' srcdoc='{}'></iframe>");
  return frame.format(nb::module_::import_("html").attr("escape")(decoded(page)));
}

NB_MODULE(_tare, module) {
  nb::set_leak_warnings(false);  // a result that a traceback or a notebook holds at exit is no leak
  module.attr("version") = TARE_VERSION;
  bind_exception<Error>(module, "Error", PyExc_ValueError, "Bad input. The message gives the cause and a remedy.");
  bind_exception<RuntimeUnavailable>(module, "RuntimeUnavailable", PyExc_RuntimeError,
                                     "The ONNX Runtime library or its provider cannot be used.");
  bind_inputs(module);
  bind_check(module);
  bind_table(module);
  bind_quantize(module);
  bind_calibrate(module);
  bind_compare(module);
}

}  // namespace tare::python
