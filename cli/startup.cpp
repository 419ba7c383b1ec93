// As it loads, OpenBLAS starts a thread for each core, and each spins for 0.1 s. Tare calls it only from its own
// threads, so the process shows one core while its libraries load.
#include <sched.h>

namespace {

cpu_set_t allowed;
bool narrowed = false;

void before_libraries() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  narrowed = sched_getaffinity(0, sizeof allowed, &allowed) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
}

[[gnu::used, gnu::section(".preinit_array")]] void (*const run_first)() = before_libraries;

[[gnu::constructor]] void after_libraries() {
  if (narrowed) sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace
