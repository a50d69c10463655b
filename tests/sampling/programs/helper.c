// The busiest thread waits for a worker, while a thread of the C library's own sleeps for longer.
#include <pthread.h>
#include <unistd.h>

static void *work(void *unused) {
    usleep(900000); // works
    return unused;
}

int main(void) {
    pthread_t helper, worker;
    pthread_create(&helper, NULL, (void *(*)(void *))(void (*)(void))sleep, (void *)1000);
    for (volatile int i = 0; i < 10000000; i++) {}
    pthread_create(&worker, NULL, work, NULL);
    return pthread_join(worker, NULL);
}
