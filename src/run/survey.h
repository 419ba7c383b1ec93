// What a model's tensors really are, seen by running it. Inference cannot tell: shapes are often dynamic, and it
// knows nothing of values.
#pragma once

#include "run/session.h"

namespace tare {

struct Seen {
  DType type = DType::unknown;
  Shape shape;     // the first that was not empty
  float peak = 0;  // the largest finite magnitude of an FP32 tensor
  bool finite = true;
  bool fixed = true;  // the shape was always the same
  Ints values;        // of a short integer tensor, if always the same
};

// Inputs and results of all scopes. One that no sample reached is missing.
using Survey = std::unordered_map<std::string, Seen>;

class Surveyor {
 public:
  Surveyor(const Model& model, const Runtime& runtime);
  // Adds what this sample shows to `survey`, and returns the model's outputs.
  std::vector<Tensor> run(const Sample& sample, Survey& survey) const;

 private:
  Names tensors_;
  Session session_;
};

void merge(Survey& into, const Survey& other);

// Of a constant or a surveyed tensor; null if it is neither.
const Shape* shape_of(const Model& model, const Survey& survey, const std::string& tensor);

}  // namespace tare
