// Lines that format, read, sleep, touch pages and wait for a lock, beside a pool with no work.
// It prints each one's ns by its own clock, and checks that no call is cut short.
// Usage: stays SCALE WHOLE_READS
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t pool = PTHREAD_MUTEX_INITIALIZER, held = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static char buffer[256 << 10];

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

#define TIMED(name, clock) \
    for (long start = now(clock), once = 1; once; once = !printf(name " %ld\n", now(clock) - start))

static void *idle(void *unused) {
    pthread_mutex_lock(&pool);
    for (;;) pthread_cond_wait(&work, &pool); // idles
    return unused;
}

static void *contend(void *unused) {
    TIMED("locks", CLOCK_MONOTONIC) pthread_mutex_lock(&held); // locks
    return unused;
}

int main(int count, char **words) {
    assert(count == 3);
    int scale = atoi(words[1]), least = atoi(words[2]) * sizeof buffer;
    int zeros = open("/dev/zero", O_RDONLY);
    pthread_t thread;
    for (int i = 0; i < 16; i++) pthread_create(&thread, NULL, idle, NULL);
    TIMED("formats", CLOCK_THREAD_CPUTIME_ID)
    for (int i = 0; i < 200000 * scale; i++)
        snprintf(buffer, 64, "%d %f", i, i * 0.5); // formats
    TIMED("reads", CLOCK_THREAD_CPUTIME_ID)
    for (int i = 0; i < 60000 * scale; i++)
        assert(read(zeros, buffer, sizeof buffer) >= least); // reads
    TIMED("touches", CLOCK_THREAD_CPUTIME_ID) {
        long bytes = 128L << 20;
        char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, bytes, MADV_NOHUGEPAGE);
        for (long at = 0; at < bytes; at += 4096) pages[at] = 1; // touches
    }
    pthread_mutex_lock(&held);
    pthread_create(&thread, NULL, contend, NULL);
    TIMED("sleeps", CLOCK_MONOTONIC)
    for (int i = 0; i < 40 * scale; i++)
        assert(usleep(20000) == 0); // sleeps
    pthread_mutex_unlock(&held);
    return pthread_join(thread, NULL);
}
