// Sleeps briefly 200 times, each ten after work in which bursts or samples stop the thread.
#include <time.h>
#include <unistd.h>

int main(void) {
    for (int round = 1; round <= 20; round++) {
        while (clock() < round * (CLOCKS_PER_SEC / 20))
            for (volatile int i = 0; i < 100000; i++) {}
        for (int i = 0; i < 10; i++)
            usleep(700); // naps
    }
}
