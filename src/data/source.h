// The stages behind open_dataset:
//
//   list_files -> image_source | array_source | proto_source -> pair_sources -> fill_batches
//
// Each wraps the `load` of the one before. A source serves some of the inputs, and its tensors conform to them, except
// that they may be single rows of a fixed batch.
#pragma once

#include "data/dataset.h"
#include "data/listing.h"

namespace tare {

struct Source : Dataset {
  Names keys;  // for each sample, the name by which it is paired; empty: paired by position
};

// How many files are tried to learn what all of them are like.
constexpr size_t probed_samples = 16;

Source image_source(const Listing& listing, const Value& input, const ImageOptions& options);
// `named`: the user chose these files for the one input, so a file's only array serves whatever its name.
Source array_source(const Listing& listing, const std::vector<Value>& inputs, bool named);
// ONNX's test data numbers its files by their place in `all_inputs`.
Source proto_source(const Listing& listing, const std::vector<Value>& inputs, const std::vector<Value>& all_inputs);

// One sample for each listed file, with all but `load` and `preprocessing` set.
Source file_source(const Listing& listing);

// A source with one sample serves all samples of the others.
Dataset pair_sources(std::vector<Source> sources);
Dataset fill_batches(Dataset rows, const std::vector<Value>& inputs);

}  // namespace tare
