// What goes into every job: the model, the data, the target and the runtime.
#include "tare/inputs.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "binding.h"
#include "tare/error.h"

namespace tare::python {
namespace {

struct TypePair {
  DType own;
  nb::dlpack::dtype foreign;
};

constexpr TypePair types[] = {
    {DType::f32, nb::dtype<float>()},    {DType::f64, nb::dtype<double>()},
    {DType::boolean, nb::dtype<bool>()}, {DType::f16, {static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    {DType::i8, nb::dtype<int8_t>()},    {DType::u8, nb::dtype<uint8_t>()},
    {DType::i16, nb::dtype<int16_t>()},  {DType::u16, nb::dtype<uint16_t>()},
    {DType::i32, nb::dtype<int32_t>()},  {DType::u32, nb::dtype<uint32_t>()},
    {DType::i64, nb::dtype<int64_t>()},  {DType::u64, nb::dtype<uint64_t>()}};

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Load = std::function<std::map<std::string, Array>(size_t)>;

// Shares the memory.
Tensor to_tensor(const Array& array) {
  const auto type = std::ranges::find(types, array.dtype(), &TypePair::foreign);
  if (type == std::end(types)) throw Error("an array holds neither real numbers nor booleans. Convert it first.");
  const auto owner = std::make_shared<Array>(array);  // takes the interpreter lock when it lets go
  return {type->own, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, {owner, array.data()}};
}

void set_samples(Data& data, size_t count, const Load& load) {
  data.count = count;
  data.load = [load](size_t index) {
    Sample sample;
    for (const auto& [name, array] : load(index)) sample[name] = to_tensor(array);
    return sample;
  };
}

void bind_images(nb::module_& module) {
  nb::enum_<Preset>(module, "Preset").value("imagenet", Preset::imagenet).value("yolo", Preset::yolo);
  nb::enum_<ChannelOrder>(module, "ChannelOrder").value("rgb", ChannelOrder::rgb).value("bgr", ChannelOrder::bgr);
  nb::enum_<Resize>(module, "Resize")
      .value("stretch", Resize::stretch)
      .value("crop", Resize::crop)
      .value("letterbox", Resize::letterbox);
  nb::class_<ImageSize>(module, "ImageSize").def(nb::init<int, int>(), "width"_a, "height"_a);
  nb::class_<ImageOptions>(module, "ImageOptions")
      .def_rw("preset", &ImageOptions::preset)
      .def_rw("size", &ImageOptions::size)
      .def_rw("resize", &ImageOptions::resize)
      .def_rw("channels", &ImageOptions::channels)
      .def_rw("scale", &ImageOptions::scale)
      .def_rw("mean", &ImageOptions::mean)
      .def_rw("std", &ImageOptions::std);
}

void bind_model(nb::module_& module) {
  const auto from_bytes = [](ModelSource* source, const std::filesystem::path& name, const nb::bytes& content) {
    new (source) ModelSource(name, std::string(content.c_str(), content.size()));
  };
  nb::class_<ModelSource>(module, "ModelSource")
      .def(nb::init<std::filesystem::path>(), "path"_a)
      .def("__init__", from_bytes, "name"_a, "content"_a);
  nb::class_<Port>(module, "Port", "An input or output of a model.")
      .def_ro("name", &Port::name)
      .def_prop_ro("type", [](const Port& port) { return type_name(port.type); })
      .def_ro("shape", &Port::shape, "A dynamic dimension is -1.");
  module.def("model_inputs", &model_inputs, "model"_a, Unlocked());
  module.def("stacked_rows", &stacked_rows, "shapes"_a, "inputs"_a, "alone"_a);
}

}  // namespace

void bind_inputs(nb::module_& module) {
  bind_model(module);
  bind_images(module);
  nb::class_<DataSource>(module, "DataSource").def(nb::init<std::string, std::filesystem::path>(), "input"_a, "path"_a);
  nb::class_<Data>(module, "Data")
      .def(nb::init())
      .def_rw("sources", &Data::sources)
      .def_rw("images", &Data::images)
      .def("set_samples", &set_samples, "count"_a, "load"_a);
  nb::enum_<Target>(module, "Target")
      .value("tensorrt", Target::tensorrt)
      .value("tensorrt_8", Target::tensorrt_8)
      .value("onnxruntime", Target::onnxruntime);
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init())
      .def_rw("threads", &Runtime::threads)
      .def_rw("ops_libraries", &Runtime::ops_libraries)
      .def_rw("progress", &Runtime::progress)
      .def_rw("library", &Runtime::library)
      .def_rw("provider", &Runtime::provider);
}

}  // namespace tare::python
