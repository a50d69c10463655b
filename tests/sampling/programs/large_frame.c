// Spins under a frame that is larger than any copy of the stack.
#include "spin.h"

#define KEEP(value) __asm__ volatile("" ::"r"(value) : "memory")
#define APART __attribute__((noipa))
#define SPIN(laps) \
    for (int lap = 0, value = 3; lap < (laps); lap++) __asm__ volatile("imul %0, %0" : "+r"(value))

// Stays until its input ends, so that a snapshot finds its callers however late it is taken.
APART void steady(void) {
    SPIN(300000000);
    char byte;
    _exit(read(0, &byte, 1));
}

APART void brief(void) { SPIN(1000000); }

APART void with_large_frame(void (*callee)(void)) {
    char buffer[100 << 10];
    callee();
    KEEP(buffer);
}

APART void shallow(void (*unused)(void)) { SPIN(30000000); }

// These keep their callees' return addresses in the same place.
APART void visit(void) { with_large_frame(brief); KEEP(0); }
APART void rest(void) { shallow(0); KEEP(0); }

int main(int count, char **arguments) {
    if (strcmp(arguments[1], "steady") == 0) with_large_frame(steady);
    // Nearly every snapshot finds `rest`. The count is in no register, so they agree.
    static volatile int turn;
    for (turn = 0; turn < 20; turn++) rest();
    for (turn = 0; turn < 30; turn++) visit(), rest();
    return 0;
}
