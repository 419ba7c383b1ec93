// How to build an engine from a model, as trtexec's arguments or as Python. Both are views of one BuildRecipe.
//
// A model is built as its types say (strongly typed) wherever TensorRT can do that. The builder chooses precisions
// only on 8.x, with a calibration table, for a model written for 8.x, or for another tool's Q/DQ model in plain FP32.
#pragma once

#include <filesystem>

#include "data/dataset.h"
#include "model/graph.h"
#include "tare/runtime.h"
#include "target/platform.h"

namespace tare {

struct ShapeRange {
  Shape min, opt, max;
};
using ShapeRanges = std::map<std::string, ShapeRange>;

struct BuildRecipe {
  std::filesystem::path model, engine, table;
  Version version;
  bool rtx = false;                 // for the tensorrt_rtx program
  bool int8 = false, fp16 = false;  // builder flags; neither means strongly typed
  Names fp32_nodes;
  ShapeRanges shapes;  // of the dynamic inputs
  Names fp16_nodes;    // with a table: the layers that must not be INT8
};

// The engine goes beside the model. Throws Error if the table cannot be used with this model or version.
BuildRecipe make_recipe(const Model& model, const std::filesystem::path& path, const Platform& platform,
                        ShapeRanges shapes = {}, const std::filesystem::path& table = {}, bool fp16 = false);

// For each dynamic input, the least and greatest size of each dimension, and the commonest shape as the optimum.
ShapeRanges shape_ranges(const std::vector<Value>& inputs, const std::map<std::string, std::vector<Shape>>& seen);
// The same, by reading every sample. Reads nothing if no input is dynamic. A few bad samples are skipped, as in
// calibration, with a message for each in `skipped`.
ShapeRanges shape_ranges(const std::vector<Value>& inputs, const Dataset& data, const Runtime& runtime,
                         Names* skipped = nullptr);

// "--optShapes=image:1x3x64x64,mask:1x64"
std::string shapes_option(const char* option, const ShapeRanges& shapes, Shape ShapeRange::* which);
// Begins with the program's name.
Names trtexec_command(const BuildRecipe& recipe);
// A whole script. A table needs a calibrator class, which is included.
Names python_builder(const BuildRecipe& recipe);

// For printing: a POSIX shell splits the result into exactly these words.
std::string shell_join(const Names& words);

}  // namespace tare
