// Reaches loops through a library, a signal and code without frame information.
#include "spin.h"
#include <signal.h>

SPINNER(under_qsort)
SPINNER(under_signal)
SPINNER(under_bare_code)
SPINNER(under_opaque_code)

#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

static int compare(const void *left, const void *right) {
    under_qsort(150);
    return left < right;
}

__attribute__((noipa)) void sorter(void) {
    int values[2] = {0};
    qsort(values, 2, sizeof *values, compare);
}

__attribute__((noipa)) void handler(int signal) {
    under_signal(140 + signal);
    NO_TAIL_CALL;
}

__attribute__((noipa)) void signaller(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

void bare_code(double ms);
__asm__(".text; .type bare_code, @function\n"
        "bare_code: push %rax; call under_bare_code; pop %rax; ret\n"
        ".size bare_code, . - bare_code");

// Nothing tells where its frame ends, and its caller's frame pointer is not its own.
void opaque_code(double ms);
__asm__(".text; .type opaque_code, @function\n"
        "opaque_code: push %rbx; mov %rsp, %rbx; call under_opaque_code\n"
        "mov %rbx, %rsp; pop %rbx; ret\n"
        ".size opaque_code, . - opaque_code");

int main(void) {
    sorter();
    signaller();
    bare_code(150);
    opaque_code(50);
    return 0;
}
