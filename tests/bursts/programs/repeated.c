// repeated [ARGUMENT...] MILLISECONDS: runs the program in SOURCE again and again in one process, for
// about that much CPU time. RESET puts back its state.
#define main once
#include SOURCE
#undef main
#include <time.h>

static void spin(clock_t end) {
    while (clock() < end)
        for (volatile int turn = 0; turn < 10000; turn++) {}
}

int main(int count, char **arguments) {
    long end = atol(arguments[--count]) * (CLOCKS_PER_SEC / 1000);
    arguments[count] = NULL;
    // A process that takes many signals is let go, so the first bursts come before any.
    spin(end / 8);
    do {
        CHECK(((int (*)(int, char **))(void (*)(void))once)(count, arguments) == 0);
        RESET;
    } while (clock() < end);
    return 0;
}
