// Fills a model's fixed batch from single rows. A batch that falls short, because it is the last or has a bad row,
// wraps round to its own rows: no row is in two batches, so verification never sees what calibration saw.
#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/fail.h"
#include "data/conform.h"
#include "data/source.h"

namespace tare {
namespace {

int64_t leading_size(const Value& input) { return input.shape && !input.shape->empty() ? input.shape->front() : 1; }

// How many samples like this one make a run. Conforming has left each tensor whole or a single row.
int64_t batch_size(const Sample& sample, const std::vector<Value>& inputs, const std::string& label) {
  int64_t batch = 1;
  for (const Value& input : inputs) {
    if (leading_size(input) <= 1 || sample.at(input.name).shape[0] != 1) continue;
    if (batch > 1 && batch != leading_size(input)) {
      fail("{}: has one row for the input {}, but the batch has {}. Give the whole array.", label, input_text(input),
           batch);
    }
    batch = leading_size(input);
  }
  return batch;
}

int64_t probe_batch_size(const Dataset& rows, const std::vector<Value>& inputs) {
  for (size_t index = 0; index < std::min(rows.size, probed_samples); ++index) {
    try {
      return batch_size(rows.load(index), inputs, rows.label(index));
    } catch (const Error&) {
      continue;
    }
  }
  return batch_size(rows.load(0), inputs, rows.label(0));
}

Tensor join_rows(const std::vector<Sample>& rows, const Value& input, int64_t batch, const std::string& label) {
  const Tensor& first = rows[0].at(input.name);
  if (leading_size(input) == 1 || first.shape[0] != 1) return first;  // an input that the whole batch shares
  std::vector<char> bytes;
  bytes.reserve(batch * first.bytes());
  for (int64_t index = 0; index < batch; ++index) {
    const Tensor& row = rows[index % rows.size()].at(input.name);
    if (row.shape != first.shape) {
      fail("{}: the shapes {} and {} cannot share the batch of the input {}. Give samples one size (images: --size).",
           label, shape_text(first.shape), shape_text(row.shape), input_text(input));
    }
    bytes.append_range(row.values<char>());
  }
  Shape shape = first.shape;
  shape[0] = batch;
  return make_tensor(shape, std::move(bytes), first.type);
}

struct Batches {
  Dataset rows;
  std::vector<Value> inputs;
  size_t batch;
  std::mutex mutex;
  std::map<size_t, std::string> bad_rows;

  size_t end(size_t index) const { return std::min(rows.size, (index + 1) * batch); }

  std::string label(size_t index) const {
    const size_t more = end(index) - index * batch - 1;
    return rows.label(index * batch) + (more > 0 ? fmt::format(" and the next {}", more) : "");
  }

  Sample load_row(size_t row) const {
    Sample sample = rows.load(row);
    if (batch_size(sample, inputs, rows.label(row)) == batch) return sample;
    fail("{}: single rows and whole batches are mixed. Give all samples the same first dimension.", rows.label(row));
  }

  Sample load(size_t index) {
    std::vector<Sample> good;
    std::map<size_t, std::string> bad;
    for (size_t row = index * batch; row < end(index); ++row) {
      try {
        good.push_back(load_row(row));
      } catch (const Error& problem) {
        bad[row] = problem.what();
      }
    }
    if (good.empty()) throw Error(bad.begin()->second);
    if (batch == 1) return good[0];
    Sample sample;
    for (const Value& input : inputs) sample[input.name] = join_rows(good, input, batch, label(index));
    const std::scoped_lock lock(mutex);
    bad_rows.merge(bad);
    return sample;
  }

  Names left_out() {
    const std::scoped_lock lock(mutex);
    return bad_rows | std::views::values | std::ranges::to<Names>();
  }
};

}  // namespace

Dataset fill_batches(Dataset rows, const std::vector<Value>& inputs) {
  if (std::ranges::all_of(inputs, [](const Value& input) { return leading_size(input) <= 1; })) return rows;
  const size_t batch = probe_batch_size(rows, inputs);
  Dataset dataset{
      .size = (rows.size + batch - 1) / batch, .preprocessing = rows.preprocessing, .files = std::move(rows.files)};
  if (batch > 1) {
    for (std::string& line : dataset.preprocessing) line += fmt::format("; in batches of {}", batch);
  }
  const auto batches = std::make_shared<Batches>(std::move(rows), inputs, batch);
  dataset.load = std::bind_front(&Batches::load, batches);
  dataset.label = std::bind_front(&Batches::label, batches);
  dataset.left_out = std::bind_front(&Batches::left_out, batches);
  return dataset;
}

}  // namespace tare
