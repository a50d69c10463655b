// Starts many threads, each of which ends long before a sample is due.
#include <pthread.h>

static void *work(void *unused) {
    for (int lap = 0; lap < 300000; lap++)
        __asm__ volatile("");
    return unused;
}

int main(void) {
    for (int count = 0; count < 1000; count++) {
        pthread_t thread;
        pthread_create(&thread, 0, work, 0);
        pthread_join(thread, 0);
    }
    return 0;
}
