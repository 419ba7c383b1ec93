#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tare {
namespace {

size_t thread_count(const Runtime& runtime) {
  if (runtime.threads > 0) return runtime.threads;
  cpu_set_t allowed;  // a container's share, which may be less than the machine's
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

// `window` is how far the items being worked on may run ahead of the merges.
void run(const Runtime& runtime, std::string_view stage, size_t count, size_t window,
         const std::function<Merge(size_t)>& work) {
  std::mutex mutex;
  std::condition_variable advanced;
  std::map<size_t, Merge> waiting;
  size_t started = 0, merged = 0;
  std::exception_ptr failure;

  const auto attempt = [&](size_t item) -> Merge {
    try {
      return work(item);
    } catch (...) {
      return [error = std::current_exception()] { std::rethrow_exception(error); };
    }
  };
  const auto serve = [&](bool reports) {
    std::unique_lock lock(mutex);
    while (true) {
      advanced.wait(lock, [&] { return failure || started == count || started < merged + window; });
      if (failure || started == count) return;
      const size_t item = started++;
      lock.unlock();
      Merge result = attempt(item);
      lock.lock();
      waiting.emplace(item, std::move(result));
      try {
        // `merged` advances only after a merge, so no other thread finds the next one meanwhile.
        for (; !failure && waiting.contains(merged); ++merged) {
          Merge merge = std::move(waiting.extract(merged).mapped());
          lock.unlock();
          if (merge) std::exchange(merge, {})();
          lock.lock();
        }
        if (reports && runtime.progress) runtime.progress(stage, merged, count);
      } catch (...) {
        if (!lock) lock.lock();
        if (!failure) failure = std::current_exception();
      }
      advanced.notify_all();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min(thread_count(runtime), count); ++i) helpers.emplace_back(serve, false);
    serve(true);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void parallel_ordered(const Runtime& runtime, std::string_view stage, size_t count,
                      const std::function<Merge(size_t)>& work) {
  run(runtime, stage, count, 2 * thread_count(runtime), work);
}

void parallel_for(const Runtime& runtime, std::string_view stage, size_t count,
                  const std::function<void(size_t)>& work) {
  run(runtime, stage, count, count, [&](size_t item) {
    work(item);
    return Merge{};
  });
}

}  // namespace tare
