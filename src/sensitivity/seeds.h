// Where a probe of a subject starts: random vectors whose products with an error square to the loss.
#pragma once

#include "run/subject.h"
#include "sensitivity/probe.h"
#include "stats/error_measure.h"

namespace tare {

struct Seeds {
  Names outputs;  // the measured tensors that have a gradient; for an FP16 one, what it is cast from
  std::vector<OutputView> views;

  explicit Seeds(const Subject& subject) : Seeds(subject.model, subject.survey, subject.views) {}
  Seeds(const Model& model, const Survey& survey, const std::vector<OutputView>& measured) {
    const Index index(model.graph);
    for (const OutputView& view : measured) {
      const Node* last = index.producer(view.name);
      const std::string& name = last != nullptr && last->is("Cast") ? last->inputs[0] : view.name;
      const auto seen = survey.find(name);
      if (seen == survey.end() || seen->second.type != DType::f32) continue;
      outputs.push_back(name);
      views.push_back(view);
    }
  }

  Seed for_sample(size_t place) const {
    return [this, place](std::span<const Tensor> values) {
      std::vector<Tensor> gradients;
      for (size_t i = 0; i < views.size(); ++i)
        gradients.push_back(random_gradient(views[i], values[i], place * views.size() + i));
      return gradients;
    };
  }
};

}  // namespace tare
