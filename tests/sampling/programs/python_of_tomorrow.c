// Has the symbols by which CPython is known, and a version that does not exist.
#include <time.h>

const unsigned long Py_Version = 0x036300f0;
long PyCode_Type;

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 5)
        for (volatile int turn = 0; turn < 1000000; turn++) {}
}
