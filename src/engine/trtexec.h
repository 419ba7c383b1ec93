// The user's trtexec or tensorrt_rtx. It is started directly, never through a shell.
#pragma once

#include "base/files.h"
#include "engine/commands.h"
#include "tare/engine.h"

namespace tare {

struct Trtexec {
  fs::path program;
  Platform platform;
  bool rtx = false, present = false;

  struct Run {
    bool succeeded;
    std::string log;  // both streams
  };
  // The first word is replaced by the program. Cancelling through the runtime's progress ends the process.
  Run run(Names words, const Runtime& runtime, std::string_view stage) const;

  BuildRecipe recipe(const Model& model, const fs::path& path, const TensorRtOptions& options, ShapeRanges shapes,
                     const fs::path& table = {}) const;
  // Builds without timing the engine afterwards.
  Names build_command(const BuildRecipe& recipe, const Names& extra) const;
};

// Unless it is `required`, a missing program leaves the name "trtexec" and the target's usual version.
Trtexec find_trtexec(Target target, const TensorRtOptions& options, const Runtime& runtime, bool required);

// For every dynamic input: the shapes in the options, and for those left out, the ones in `seen`.
ShapeRanges choose_shapes(const std::vector<Value>& inputs, const TensorRtOptions& options, ShapeRanges seen);

// A private folder among the system's temporary files, removed with this object.
inline Staging scratch_folder() { return Staging(fs::temp_directory_path() / "tare-scratch.tmp"); }

}  // namespace tare
