// Preloaded, it stands in for a PMU with timers: 3 cycles a nanosecond, and 2 an instruction.
// Only cycles can be precise. With SILENT it never interrupts, as in some VMs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

enum { CYCLES_PER_NS = 3, CYCLES_PER_INSTRUCTION = 2 };

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    const struct perf_event_attr *wanted = (void *)a;
    if (number != SYS_perf_event_open || wanted->type != PERF_TYPE_HARDWARE)
        return real(number, a, b, c, d, e, f);

    int is_cycles = (unsigned)wanted->config == PERF_COUNT_HW_CPU_CYCLES;
    if (wanted->precise_ip && !is_cycles) {
        errno = EOPNOTSUPP;
        return -1;
    }
    struct perf_event_attr timer = *wanted;
    timer.size = sizeof timer;
    timer.type = PERF_TYPE_SOFTWARE;
#ifdef SILENT
    timer.config = PERF_COUNT_SW_DUMMY;
#else
    timer.config = PERF_COUNT_SW_CPU_CLOCK;
#endif
    timer.precise_ip = 0;
    timer.sample_period *= is_cycles ? 1 : CYCLES_PER_INSTRUCTION;
    timer.sample_period /= CYCLES_PER_NS;
    return real(number, &timer, b, c, d, e, f);
}
