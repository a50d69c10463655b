// Gives bad pointers to the calls that the counter looks into, while a fault would be fatal.
#include "tally.h"

#define REFUSED(...) CHECK(syscall(__VA_ARGS__) == -1 && errno == EFAULT)

enum { PAGE = 4096, ARCH_GET_GS = 0x1004 };

static void try_each_call(char *bad, char *read_only) {
    char status[256];
    char *arguments[] = {"true", NULL};
    REFUSED(SYS_openat, AT_FDCWD, bad, O_RDONLY);
    REFUSED(SYS_stat, bad, status);
    REFUSED(SYS_statx, AT_FDCWD, bad, 0, 0, status);
    REFUSED(SYS_execve, bad, arguments, NULL);
    for (int size = 3; size < 100; size += 60) {
        REFUSED(SYS_readlink, "/proc/self/exe", bad, size);
        REFUSED(SYS_readlink, "/proc/self/exe", read_only, size);
    }
    REFUSED(SYS_arch_prctl, ARCH_GET_GS, bad);
    REFUSED(SYS_rt_sigaction, SIGUSR1, NULL, read_only, 8);
    CHECK(syscall(SYS_clone3, bad, 64) == -1);
    if (bad) {
        REFUSED(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8);
        REFUSED(SYS_execve, "/bin/true", bad, NULL);
        REFUSED(SYS_execve, "/bin/true", arguments, bad);
    }
    tick();
}

static void try_each_pointer(void) {
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *read_only = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *past_end = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("", 0), 0);
    CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
    char *straddling = pages + PAGE - 2;
    char *pointers[] = {NULL, (char *)-8, pages + PAGE, past_end};
    for (int i = 0; i < 4; i++) try_each_call(pointers[i], read_only);
    memset(straddling, 'x', 2);
    REFUSED(SYS_openat, AT_FDCWD, straddling, O_RDONLY);
    REFUSED(SYS_rt_sigaction, SIGUSR1, NULL, straddling, 8);
    CHECK(readlink("/proc/self/exe", straddling, 2) == 2 && straddling[0] == '/');
}

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    try_each_pointer();
    sigprocmask(SIG_UNBLOCK, &all, NULL);
    signal(SIGSEGV, SIG_IGN);
    signal(SIGBUS, SIG_IGN);
    try_each_pointer();
    return report();
}
