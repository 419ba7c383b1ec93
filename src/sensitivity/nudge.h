// Real runs, for watches that no gradient reaches. Noise of size e on every element of a tensor changes the outputs by
// d, and a seed r of random signs then has a gradient whose squares sum to about sum((r d)^2) / e^2.
#pragma once

#include "sensitivity/probe.h"

namespace tare {

class Nudger {
 public:
  // `blind` lists the watches to serve. The model's graph outputs are the probe's.
  Nudger(Model model, const std::vector<Watch>& watches, std::vector<size_t> blind, const Runtime& runtime);
  // One forward run for each watch.
  void run(const Sample& sample, std::span<const Tensor> seeds, const See& see) const;

 private:
  std::vector<size_t> blind_;
  Session session_;
};

}  // namespace tare
