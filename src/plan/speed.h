// Where INT8 would be slower than float, so that `--precision auto` leaves it out.
#pragma once

#include "plan/cpu_speed.h"

namespace tare {

// For each layer that is chosen, why INT8 would slow it down; empty if it would not. TensorRT needs no `times`.
Names slow_in_int8(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8, Target target,
                   const std::vector<LayerTime>& times);

}  // namespace tare
