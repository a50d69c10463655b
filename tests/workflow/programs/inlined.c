// At -O2, `vanished` has no code of its own, and `copied` has some that nothing calls.
#include <stdio.h>

#define INLINED inline __attribute__((always_inline))

static volatile int sum;

static INLINED void vanished(void) { sum += 1; }
extern void copied(void);
INLINED void copied(void) { sum += 2; }
__attribute__((noipa)) void called(void) { sum += 3; }
__attribute__((noipa)) void unused(void) { sum += 4; }

int main(void) {
    vanished();
    copied();
    called();
    return puts("ran") < 0;
}
