// Preloaded, it shows a machine with CORES cores. Events on those that do not exist take a
// descriptor and never fire. With UNBOUND, every process may use all cores.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
// Its declaration is variadic.
#define syscall declared_syscall
#include <unistd.h>
#undef syscall

#define REAL(name) ((long (*)(long, ...))dlsym(RTLD_NEXT, name))

static int file_with(const char *format) {
    int file = memfd_create("", MFD_CLOEXEC);
    dprintf(file, format, CORES - 1);
    lseek(file, 0, SEEK_SET);
    return file;
}

int open64(const char *path, int flags, int mode) {
    if (!strcmp(path, "/sys/devices/system/cpu/online")) return file_with("0-%d\n");
#ifdef UNBOUND
    if (!fnmatch("/proc/*/status", path, 0)) return file_with("Cpus_allowed_list: 0-%d\n");
#endif
    return REAL("open64")((long)path, flags, mode);
}

long syscall(long number, long a, long b, long core, long d, long e, long f) {
    if (number != SYS_perf_event_open || (int)core < sysconf(_SC_NPROCESSORS_ONLN))
        return REAL("syscall")(number, a, b, core, d, e, f);
    int file = memfd_create("absent-core", MFD_CLOEXEC);
    return file < 0 || ftruncate(file, 1 << 24) ? -1 : file;
}

int ioctl(int file, unsigned long request, long argument) {
    int result = REAL("ioctl")(file, request, argument);
    int is_for_perf = (request >> 8 & 0xff) == '$';
    return result < 0 && errno == ENOTTY && is_for_perf ? 0 : result;
}
