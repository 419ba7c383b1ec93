// Builds small models with random weights, and random samples for them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "model/graph.h"
#include "run/session.h"

namespace tare {

struct Net {
  Model model{.opset = 19};
  Editor editor{model};
  Sample sample;
  std::mt19937 random{1};

  Tensor noise(const Shape& shape, float spread = 1, float mean = 0) {
    std::normal_distribution<float> draw(mean, spread);
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = draw(random);
    return make_tensor(shape, std::move(values));
  }
  std::string input(const Shape& shape, float spread = 1, float mean = 0) {
    const std::string name = editor.fresh("x");
    model.graph.inputs.push_back({name, DType::f32, shape});
    sample[name] = noise(shape, spread, mean);
    return name;
  }
  std::string weight(const Shape& shape, float spread = 0.3F, float mean = 0) {
    return editor.constant("w", noise(shape, spread, mean));
  }
  std::string ints(const Ints& values) { return editor.ints(values); }
  std::string op(const std::string& type, Names inputs, Attributes attributes = {}) {
    return editor.add(model.graph.nodes, type, type, std::move(inputs), std::move(attributes));
  }
  std::string conv(const std::string& x, int64_t in, int64_t out, int64_t size = 3) {
    return op("Conv", {x, weight({out, in, size, size}), weight({out})}, {{"pads", Ints(4, size / 2)}});
  }
  void output(const std::string& name) { model.graph.outputs.push_back({name, DType::f32}); }
};

inline std::vector<Tensor> run_once(const Model& model, const Sample& sample) { return Session(model, {}).run(sample); }

// The error's root mean square, relative to that of `expected`.
inline double relative_error(const Tensor& expected, const Tensor& actual) {
  if (expected.shape != actual.shape) return INFINITY;
  const auto want = to_vector<double>(expected), got = to_vector<double>(actual);
  double signal = 1e-30, error = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    signal += want[i] * want[i];
    error += (want[i] - got[i]) * (want[i] - got[i]);
  }
  return std::sqrt(error / signal);
}

// Returns the rewritten model.
inline Model expect_same(const Net& net, const std::function<void(Model&)>& rewrite, double tolerance = 1e-5) {
  Model after = net.model;
  rewrite(after);
  const auto want = run_once(net.model, net.sample), got = run_once(after, net.sample);
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_LT(relative_error(want[i], got[i]), tolerance) << net.model.graph.outputs[i].name;
    EXPECT_EQ(want[i].type, got[i].type);
  }
  return after;
}

inline Tensor changed(const Tensor& tensor, const std::function<float(size_t, float)>& change) {
  std::vector<float> values = to_vector<float>(tensor);
  for (size_t i = 0; i < values.size(); ++i) values[i] = change(i, values[i]);
  return make_tensor(tensor.shape, std::move(values));
}

}  // namespace tare
