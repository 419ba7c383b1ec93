// Ranges that come from a table instead of the samples. They are fixed in the evidence, and the pipeline then runs as
// for an explicit method: it neither chooses ranges nor equalizes.
#pragma once

#include "repair/evidence.h"
#include "run/score.h"
#include "tare/quantize.h"
#include "tare/table.h"

namespace tare {

// The options that the pipeline then runs with. Without data nothing is repaired, and noise shows the tensors' shapes.
QuantizeOptions with_given_ranges(QuantizeOptions options);
Dataset open_data(const QuantizeOptions& options, const Model& original);

// From --table or --statistics, checked against the model and the preprocessing. None if neither is given.
std::optional<Table> read_given_table(const QuantizeOptions& options, const Model& original, const Dataset& data);

// The survey saw few samples, or only noise. The table knows better how large tensors get.
void raise_peaks(Survey& survey, const Table& table);

// For the sites that appear only when layers leave INT8.
void add_unobserved(Evidence& evidence, const Table& table);

// A layer that needs a range which the table lacks, or that the table pins, gets a barrier.
void use_table(Evidence& evidence, const Table& table);

// The same after the observation, except that where the user asks for INT8 and gave data, that fills the gaps. Returns
// the table's notes, and a warning for each input whose data it does not fit; for statistics that is an Error.
Names take_ranges(Evidence& evidence, const Scorer& scorer, const Table& table, const QuantizeOptions& options);

}  // namespace tare
