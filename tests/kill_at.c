// Preloaded, it kills the process at its KILL_AT-th step of writing: halfway through an fwrite, or before a rename.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static int is_time(void) {
  static _Atomic int steps;
  return ++steps == atoi(getenv("KILL_AT"));
}

size_t fwrite(const void* bytes, size_t size, size_t count, FILE* file) {
  const __typeof__(&fwrite) real = dlsym(RTLD_NEXT, "fwrite");
  if (!is_time()) return real(bytes, size, count, file);
  real(bytes, size, count / 2, file);
  fflush(file);
  return raise(SIGKILL);
}

int rename(const char* from, const char* to) {
  const __typeof__(&rename) real = dlsym(RTLD_NEXT, "rename");
  return is_time() ? raise(SIGKILL) : real(from, to);
}
