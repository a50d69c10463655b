// Works and sleeps in turn, as a service does. Usage: naps ROUNDS ITERATIONS SLEEP_US
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rounds = atoi(argv[1]), iterations = atoi(argv[2]), sleep_us = atoi(argv[3]);
    volatile long sum = 0;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < iterations; i++) sum += i;
        usleep(sleep_us);
    }
}
