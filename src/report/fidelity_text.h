// One output's fidelity, for every report that has it.
#pragma once

#include <fmt/format.h>

#include "tare/fidelity.h"

namespace tare {

inline std::string to_text(const Fidelity& output) {
  std::string text = fmt::format("{} ({}): SQNR {:.1f} dB", output.name, kind_name(output.kind), output.sqnr_db);
  if (output.psnr_db)
    text += fmt::format(", PSNR {:.1f} dB, colour cast {:.2f} levels", *output.psnr_db, *output.colour_cast);
  if (output.agreement)
    text += fmt::format(", same {} {:.1f}%", output.kind == OutputKind::classes ? "top-1" : "boxes",
                        100 * *output.agreement);
  if (output.kl) text += fmt::format(", KL {:.2g}", *output.kl);
  return output.kind == OutputKind::other ? text + fmt::format(", cosine {:.5f}", output.cosine) : text;
}

// A template, so that only the files that print JSON need its header.
template <class Json>
Json fidelity_json(const Fidelity& output) {
  return {{"name", output.name},
          {"kind", kind_name(output.kind)},
          {"sqnr_db", output.sqnr_db},
          {"raw_sqnr_db", output.raw_sqnr_db},
          {"cosine", output.cosine},
          {"largest_error", output.largest_error},
          {"psnr_db", output.psnr_db},
          {"colour_cast", output.colour_cast},
          {"channel_shift", output.channel_shift},
          {"agreement", output.agreement},
          {"kl", output.kl}};
}

}  // namespace tare
