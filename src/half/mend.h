// Rules and ranges cannot see every harm: a layer may amplify its inputs' rounding, or subtract nearly equal weights.
// So the converted model is run, and what really hurts it joins the FP32 nodes.
#pragma once

#include "half/regions.h"
#include "run/subject.h"
#include "verdict/observation.h"

namespace tare {

// The calibration pass of a model without INT8: it extends the survey, and so the peaks, to the fitting samples.
Observation survey_all(Subject& subject);

// Adds nodes until every output reaches `goal_db` on this many fitting samples, or nothing is left to blame.
// A model that is good already costs two runs of each of those samples.
void mend_half(const Subject& subject, Fp32Nodes& fp32, double goal_db, size_t samples = 4);

}  // namespace tare
