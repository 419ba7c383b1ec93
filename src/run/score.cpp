#include "run/score.h"

#include <unistd.h>

#include <cstring>

#include "base/fail.h"
#include "run/simulate.h"
#include "stats/error_measure.h"

namespace tare {
namespace {

[[noreturn]] void fail_to_store() {
  fail("cannot keep the float model's outputs in a temporary file: {}. Free some space in /tmp.", std::strerror(errno));
}

// A user may ask for FP16 inputs where the samples are FP32.
Sample conformed(Sample sample, const Model& model) {
  for (const Value& input : model.graph.inputs) {
    if (input.type == DType::f16) sample[input.name] = cast(sample[input.name], input.type);
  }
  return sample;
}

}  // namespace

Scorer::Reference Scorer::run_reference(const Session& session, const Samples& samples, const Subject& subject,
                                        const Runtime& runtime) {
  std::FILE* file = std::tmpfile();
  if (file == nullptr) fail_to_store();
  Reference reference{{file, std::fclose}};

  const auto store = [&](std::span<const size_t> indices) {
    for_each_sample(samples, indices, runtime, "float reference", [&](size_t place, const Sample& sample) {
      return [&, place, outputs = session.run(sample)] {
        const std::vector<Value>& names = subject.model.graph.outputs;
        reference.samples.push_back(indices[place]);
        reference.stored.emplace_back();
        for (const OutputView& view : subject.views) {
          const Tensor value =
              cast(outputs[std::ranges::find(names, view.name, &Value::name) - names.begin()], DType::f32);
          reference.stored.back().push_back({value.shape, std::ftell(file)});
          if (value.size() > 0 && std::fwrite(value.data.get(), value.bytes(), 1, file) != 1) fail_to_store();
        }
      };
    });
  };
  store(samples.held);
  if (reference.samples.empty()) store(first_of(samples.fit, 4));  // all were bad, which the caller reports
  if (std::fflush(file) != 0) fail_to_store();
  reference.skipped = *samples.skipped;
  return reference;
}

Scorer::Scorer(const Subject& subject, const Session& reference) : subject_(subject) {
  Samples own = subject.samples;
  own.skipped = std::make_shared<std::map<size_t, std::string>>(*own.skipped);
  // More runs than these keep every core busy by themselves, and are long enough to need progress and Ctrl-C.
  const bool behind = subject.runtime.threads != 1 && own.held.size() <= 8;
  Runtime runtime = subject.runtime;
  if (behind) runtime.progress = {};
  const auto run = [&subject, own, runtime](Session&& session) {
    return run_reference(Session(std::move(session)), own, subject, runtime);
  };
  reference_ = std::async(behind ? std::launch::async : std::launch::deferred, run, reference);
  if (!behind) reference_.get();
}

Score Scorer::score(const Model& candidate, Kernels kernels, std::string_view stage) const {
  const std::vector<OutputView>& views = subject_.views;
  const Model model = with_half_rounding(with_outputs(candidate, measured_tensors(subject_)));
  const Session session(model, subject_.runtime, kernels);
  const Reference& reference = reference_.get();
  subject_.samples.skipped->insert(reference.skipped.begin(), reference.skipped.end());
  std::vector<Difference> totals(views.size());
  double roots = 0;
  std::multimap<double, size_t, std::greater<>> by_loss;
  for_each_sample(
      subject_.samples, reference.samples, subject_.runtime, stage, [&](size_t place, const Sample& sample) {
        const std::vector<Tensor> outputs = session.run(conformed(sample, model));
        std::vector<Difference> differences;
        for (size_t i = 0; i < views.size(); ++i) {
          const Stored& stored = reference.stored[place][i];
          std::vector<float> values(element_count(stored.shape));
          for (auto rest = std::as_writable_bytes(std::span(values)); !rest.empty();) {
            const long at = stored.offset + values.size() * sizeof(float) - rest.size();
            const ssize_t read = pread(fileno(reference.file.get()), rest.data(), rest.size(), at);
            if (read <= 0) fail_to_store();
            rest = rest.subspan(read);
          }
          differences.push_back(difference_of(views[i], make_tensor(stored.shape, std::move(values)), outputs[i]));
        }
        return [&, place, differences]() mutable {
          double loss = 0;
          for (size_t i = 0; i < totals.size(); ++i) {
            totals[i].add(differences[i]);
            for (const auto& [group, signal] : std::views::zip(differences[i].groups, views[i].signals))
              group.signal = signal;
            loss += loss_of(views[i], differences[i]);
          }
          roots += std::pow(loss, 0.25) / reference.samples.size();
          by_loss.emplace(loss, reference.samples[place]);
        };
      });
  Score result{.typical_loss = std::pow(roots, 4)};
  result.worst_first.assign_range(by_loss | std::views::values);
  for (size_t i = 0; i < views.size(); ++i) {
    result.outputs.push_back(fidelity_of(views[i], totals[i]));
    result.loss += loss_of(views[i], totals[i]);
  }
  return result;
}

}  // namespace tare
