// How close an output is to the float model's, in the terms that its users know.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tare {

enum class OutputKind { image, classes, detections, other };

struct Fidelity {
  std::string name;
  OutputKind kind = OutputKind::other;
  // Of what the task reads (clipped pixels, root probabilities, detection scores), in its worst group of channels.
  // 3 dB more is half the squared error. Between -99 (not finite) and 200 (equal).
  double sqnr_db = 0;
  double raw_sqnr_db = 0, cosine = 0, largest_error = 0;  // of the tensor as it is

  std::optional<double> psnr_db;      // images
  std::optional<double> colour_cast;  // images: the largest mean shift of a channel in one image, in 8-bit levels
  std::vector<double> channel_shift;  // images: over all of them, in 8-bit levels
  std::optional<double> agreement;    // classes: same top-1; detections: same boxes above a score of 0.25
  std::optional<double> kl;           // classes: mean divergence, in nats
};

const char* kind_name(OutputKind kind);

}  // namespace tare
