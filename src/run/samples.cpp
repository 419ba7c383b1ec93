#include "run/samples.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <numbers>

#include "base/fail.h"
#include "base/stride.h"

namespace tare {
namespace {

// The machine's, or the container's if that is less.
size_t memory_bytes() {
  const size_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  size_t container = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> container ? std::min(machine, container) : machine;
}

// A run takes some 40 times its inputs' size, and 200 with a backward pass. So 4K images must not run on every core at
// once: samples wait for their turn while those that are running hold a 200th of the memory.
class Turns {
 public:
  auto take(const Sample& sample) {
    static const size_t most = memory_bytes() / 200;
    size_t bytes = 0;
    for (const auto& [name, tensor] : sample) bytes += tensor.bytes();
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [&] { return running_ == 0 || running_ + bytes <= most; });
    running_ += bytes;
    const auto give_back = [bytes](Turns* turns) {
      const std::scoped_lock held(turns->mutex_);
      turns->running_ -= bytes;
      turns->freed_.notify_all();
    };
    return std::unique_ptr<Turns, decltype(give_back)>(this, give_back);
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  size_t running_ = 0;
};

}  // namespace

std::vector<size_t> spread_order(size_t count) {
  // Steps of the golden ratio fill the largest gap each time.
  const size_t step = coprime_stride(std::max<size_t>(1, std::lround(count / std::numbers::phi)), count);
  std::vector<size_t> order(count);
  for (size_t i = 1; i < count; ++i) order[i] = (order[i - 1] + step) % count;
  return order;
}

Samples split_samples(Dataset data, size_t most, size_t one_in) {
  Samples samples{std::move(data)};
  std::vector<size_t> order = spread_order(samples.data.size);
  if (most != 0 && most < order.size()) order.resize(most);
  const size_t held = std::clamp<size_t>(order.size() / one_in, order.size() < 8 ? 1 : 2, 32);
  samples.held.assign(order.end() - held, order.end());
  samples.fit.assign(order.begin(), order.size() == 1 ? order.end() : order.end() - held);
  return samples;
}

void for_each_sample(const Samples& samples, std::span<const size_t> indices, const Runtime& runtime,
                     std::string_view stage, const std::function<Merge(size_t, const Sample&)>& work) {
  const size_t total = samples.fit.size() + samples.held.size(), tolerated = std::max<size_t>(3, total / 10);
  Turns turns;
  parallel_ordered(runtime, stage, indices.size(), [&](size_t place) -> Merge {
    const size_t index = indices[place];
    Sample sample;
    try {
      sample = samples.data.load(index);
    } catch (const Error& problem) {
      return [&, index, message = std::string(problem.what())] {
        samples.skipped->emplace(index, message);
        if (samples.skipped->size() > tolerated || samples.skipped->size() == samples.data.size)
          fail("{} (Too many samples are bad to skip them: {} so far.)", message, samples.skipped->size());
      };
    }
    try {
      const auto turn = turns.take(sample);
      return work(place, sample);
    } catch (const Error& problem) {
      fail("{}: {}", samples.data.label(index), problem.what());
    }
  });
}

size_t count_usable(const Samples& samples, std::span<const size_t> indices) {
  return std::ranges::count_if(indices, [&](size_t index) { return !samples.skipped->contains(index); });
}

Names skipped_messages(const Samples& samples) {
  Names messages = samples.data.left_out();
  for (const auto& [index, message] : *samples.skipped) messages.push_back(message);
  for (std::string& message : messages) message = "skipped " + message;
  return messages;
}

}  // namespace tare
