// Asks that readable memory be executable. With an argument, it then runs some.
#include "tally.h"
#include <sys/personality.h>

int main(int count, char **arguments) {
    enum { RET = 0xc3 };
    if (personality(READ_IMPLIES_EXEC) == -1) return puts("refused"), 0;
    char *data = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *data = RET;
    tick();
    if (count > 1) ((void (*)(void))data)();
    return report();
}
