// Stands for a framework: it has loaded the CUPTI in $OWN_CUPTI before cyclemap looks for one.
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((constructor)) static void load(void) {
  if (!dlopen(getenv("OWN_CUPTI"), RTLD_NOW | RTLD_GLOBAL)) abort();
}
