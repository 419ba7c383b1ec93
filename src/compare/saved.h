// Tensors that another program saved: Polygraphy's inputs and outputs, trtexec's --exportOutput, or NumPy's .npz.
// Opening a file only notes where its arrays lie, so memory does not grow with the samples.
#pragma once

#include "data/dataset.h"

namespace tare {

struct Saved {
  size_t size = 0;
  std::function<Sample(size_t index)> load;
  std::vector<std::filesystem::path> files;
};

// A .json or .npz file, or a folder with an .npz for each sample. Of several runners' results, the last is read.
Saved open_saved(const std::filesystem::path& path);

// Writes the first `most` samples (0: all) for Polygraphy's --load-inputs.
void save_inputs(const Dataset& samples, size_t most, const std::filesystem::path& path);

}  // namespace tare
