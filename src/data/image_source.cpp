#include "base/fail.h"
#include "data/source.h"

namespace tare {

Source image_source(const Listing& listing, const Value&, const ImageOptions&) {
  fail("{}: images are not read yet. Give .npz files.", listing.files[0].string());
}

}  // namespace tare
