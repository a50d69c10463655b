// With -fno-builtin, much of its time goes on the way to libc.
#include <stdlib.h>

int main(void) {
    long sum = 0;
    for (int i = 0; i < 30000000; i++) sum += abs(i);
    return sum == 1;
}
