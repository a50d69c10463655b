// Reaches loops from callers that a copy of the stack does not show.
#include "spin.h"
#include <sys/mman.h>

SPINNER(under_buffer)
SPINNER(under_recursion)
SPINNER(under_generated)

#define KEEP(value) __asm__ volatile("" ::"r"(value) : "memory")
#define APART __attribute__((noipa))

APART void with_untouched_buffer(void) {
    char buffer[24 << 10];
    under_buffer(600);
    KEEP(buffer);
}

APART void recurse(int depth) {
    char frame[100];
    depth ? recurse(depth - 1) : under_recursion(800);
    KEEP(frame);
}

// Two callers take turns, far faster than samples come, above the same large frame.
#define TURN(name)                                                      \
    APART void under_##name(void) {                                     \
        for (int lap = 0; lap < 50000; lap++) KEEP(lap);                \
    }                                                                   \
    APART void name(int turn) {                                         \
        with_large_frame(under_##name);                                 \
        KEEP(turn);                                                     \
    }

APART void with_large_frame(void (*callee)(void)) {
    char buffer[100 << 10];
    callee();
    KEEP(buffer);
}

TURN(first)
TURN(second)

// A trampoline with no frame pointer calls a function that has one.
extern char code_start[], code_end[];
__asm__(".section .rodata\n"
        "code_start: sub $24, %rsp; call 1f; add $24, %rsp; ret\n"
        "1: push %rbp; mov %rsp, %rbp; sub $64, %rsp; call *%rdi; leave; ret\n"
        "code_end: .text");

APART void through_generated(void) {
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, code_start, code_end - code_start);
    ((void (*)(void (*)(double), double))code)(under_generated, 800);
    KEEP(code);
}

int main(void) {
    with_untouched_buffer();
    through_generated();
    recurse(2000);
    // No other call comes between the turns. Two snapshots inside one would agree by chance.
    for (int turn = 0; turn < 12000; turn += 2) first(turn), second(turn + 1);
    return 0;
}
