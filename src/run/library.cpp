#include "run/library.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

namespace tare {
namespace {

namespace fs = std::filesystem;

constexpr int open_flags = RTLD_LAZY | RTLD_LOCAL;
constexpr std::string_view other_library = "Choose another build of ONNX Runtime with --runtime.";

template <class... Arguments>
[[noreturn]] void unavailable(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw RuntimeUnavailable(fmt::format(message, std::forward<Arguments>(arguments)...));
}

// A folder may be an unpacked release, its lib folder, or the Python package.
fs::path library_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  for (const char* part : {".", "lib", "capi"}) {
    for (const auto& entry : fs::directory_iterator(path / part, ignored)) {
      if (entry.path().filename().string().starts_with("libonnxruntime.so")) return entry.path();
    }
  }
  unavailable("{}: holds no libonnxruntime.so. {}", path.string(), other_library);
}

void* open_own() {
  // The packages' copy has a name of its own, so that it is never mixed up with one that the process has loaded.
  void* handle = dlopen("libtare-onnxruntime.so.1", open_flags);
  if (handle == nullptr) handle = dlopen("libonnxruntime.so.1", open_flags);
  if (handle == nullptr) unavailable("cannot load ONNX Runtime: {}. Build or install Tare again.", dlerror());
  return handle;
}

const OrtApi* open_api(const fs::path& path) {
  void* handle = path.empty() ? open_own() : dlopen(fs::absolute(library_file(path)).c_str(), open_flags);
  if (handle == nullptr) unavailable("cannot load ONNX Runtime: {}. {}", dlerror(), other_library);
  const auto base = reinterpret_cast<const OrtApiBase* (*)()>(dlsym(handle, "OrtGetApiBase"));
  if (base == nullptr) unavailable("{}: is not libonnxruntime.so. {}", path.string(), other_library);
  const OrtApi* api = base()->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    unavailable("ONNX Runtime {} is older than 1.{}. {}", base()->GetVersionString(), ORT_API_VERSION, other_library);
  }
  return api;
}

// "CUDAExecutionProvider" is "cuda".
std::string short_name(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.substr(0, name.find("executionprovider"));
}

std::string full_name(const std::string& provider) {
  const std::vector<std::string> names = Ort::GetAvailableProviders();
  const auto found = std::ranges::find(names, short_name(provider), short_name);
  if (found != names.end()) return *found;
  unavailable("this ONNX Runtime has no provider '{}', only {}. {}", provider,
              fmt::join(names | std::views::transform(short_name), ", "), other_library);
}

struct Libraries {
  std::mutex mutex;
  std::map<fs::path, const OrtApi*> apis;
  std::map<const OrtApi*, std::shared_ptr<const Ort::Env>> environments;
  const OrtApi* current = nullptr;
};

}  // namespace

std::shared_ptr<const Ort::Env> use_library(const Runtime& runtime) {
  static Libraries& loaded = *new Libraries;  // never destroyed: at exit ONNX Runtime's own statics may be gone
  const std::scoped_lock lock(loaded.mutex);
  const OrtApi*& api = loaded.apis[runtime.library];
  if (api == nullptr) api = open_api(runtime.library);
  if (api != loaded.current) {
    if (loaded.current != nullptr && loaded.environments[loaded.current].use_count() > 1) {
      unavailable("another build of ONNX Runtime is still at work in this process. Use one at a time.");
    }
    Ort::InitApi(loaded.current = api);
  }
  std::shared_ptr<const Ort::Env>& environment = loaded.environments[api];
  if (!environment) {
    Ort::Env made(ORT_LOGGING_LEVEL_FATAL, "tare");
    environment = std::make_shared<const Ort::Env>(std::move(made.DisableTelemetryEvents()));
  }
  std::ignore = full_name(runtime.provider);
  return environment;
}

void add_provider(Ort::SessionOptions& options, const Runtime& runtime) {
  const std::string name = short_name(runtime.provider);
  try {
    if (name == "cuda") {
      Ort::CUDAProviderOptions cuda;
      // TF32 has FP16's ten bits, so it would be no float reference. Tare's sessions are too short-lived to be tuned.
      cuda.Update({{"use_tf32", "0"}, {"cudnn_conv_algo_search", "HEURISTIC"}});
      options.AppendExecutionProvider_CUDA_V2(*cuda);
    } else if (name == "tensorrt") {
      options.AppendExecutionProvider_TensorRT_V2(*Ort::TensorRTProviderOptions());
    } else if (name != "cpu") {
      options.AppendExecutionProvider(full_name(name));
    }
  } catch (const Ort::Exception& problem) {
    const std::string_view reason = problem.what();
    unavailable("the provider '{}' cannot start: {}. Install what it needs, or leave out --provider.", name,
                reason.substr(0, reason.find_last_not_of(".\n ") + 1));
  }
}

}  // namespace tare
