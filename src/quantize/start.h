// The first steps, which quantize and calibrate share.
#pragma once

#include "half/regions.h"
#include "plan/layers.h"
#include "run/subject.h"

namespace tare {

void refuse_quantized(const Model& model, const std::filesystem::path& path);

// By the rules, and the nodes that decode the outputs.
Fp32Nodes first_fp32(const Subject& subject);

// The layers that have no barrier.
Choice unbarred(const std::vector<Layer>& layers);

}  // namespace tare
