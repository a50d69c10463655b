// self_checking [--any-address]: threads that exit with 1 as soon as anything disturbs them.
//
// For each byte on standard input it prints a line with the rounds that each thread has finished.
// It exits with 0 when the input closes. --any-address lets a signal interrupt code of no file.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition, fault) ((condition) ? (void)0 : fail(fault "\n"))
#define OPAQUE __attribute__((noipa))

enum { SEEDS = 16, WORDS = 512, TIMER_NS = 2000000 };

static void fail(const char *fault) {
    (void)!write(STDERR_FILENO, fault, strlen(fault));
    _exit(1);
}

// The carry flag is live across a loop's branch, a call, a return and an indirect jump.
uint64_t sum_with_carry(const uint64_t *words, long count);
asm(".pushsection .text\n"
    ".type sum_with_carry, @function\n"
    "sum_with_carry:\n"
    "    lea 2f(%rip), %rdx\n"
    "    xor %eax, %eax\n"
    "1:  adc (%rdi), %rax\n"
    "    call add_again\n"
    "    jmp *%rdx\n"
    "2:  lea 8(%rdi), %rdi\n"
    "    dec %rsi\n"
    "    jnz 1b\n"
    "    adc $0, %rax\n"
    "    ret\n"
    ".size sum_with_carry, . - sum_with_carry\n"
    ".type add_again, @function\n"
    "add_again:\n"
    "    adc (%rdi), %rax\n"
    "    ret\n"
    ".size add_again, . - add_again\n"
    ".popsection");

static OPAQUE uint64_t scramble(uint64_t x) { return (x ^ x >> 29) * 0x9e3779b97f4a7c15 + 1; }

static OPAQUE uint64_t recurse(uint64_t x, int depth) {
    return depth ? recurse(x + 1, depth - 1) ^ recurse(scramble(x), depth - 1) : x;
}

static uint64_t through_calls(uint64_t x) { return recurse(x, 3); }

// A leaf keeps its array below the stack pointer.
static uint64_t through_red_zone(uint64_t x) {
    volatile uint64_t slots[8];
    for (int i = 0; i < 8; i++) slots[i] = x >> i;
    for (int i = 0; i < 8; i++) x += slots[x & 7];
    return x;
}

static uint64_t through_doubles(uint64_t x) {
    double real = x & 0xffff;
    for (int i = 0; i < 6; i++) real = real > 1000 ? real / 3 : real * 7.5 + 1;
    return x + (uint64_t)(real * 1e6);
}

static uint64_t (*const steps[])(uint64_t) = {scramble, through_calls, through_red_zone,
                                              through_doubles};

static OPAQUE uint64_t compute(uint64_t x) {
    uint64_t words[WORDS], copy[WORDS];
    for (int pass = 0; pass < 8; pass++) {
        for (int i = 0; i < WORDS; i++) words[i] = x = scramble(steps[x >> 62](x));
        size_t kept = 1 + x % WORDS;
        memset(copy, pass, sizeof copy);
        memcpy(copy, words, kept * sizeof *words);
        for (int i = 0; i < WORDS; i++) copy[words[i] % WORDS] += i;
        x ^= sum_with_carry(copy, WORDS);
    }
    return x;
}

static uint64_t first_pass[SEEDS];

static void compute_and_check(long round) {
    CHECK(compute(round % SEEDS) == first_pass[round % SEEDS], "wrong result");
}

static struct {
    uintptr_t start, end;
} code[64];
static size_t code_count;
static int allows_any_address;

static void find_code(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps, "cannot read the mappings");
    for (char line[4400], access[5]; fgets(line, sizeof line, maps);) {
        CHECK(code_count < LENGTH(code), "too many mappings");
        sscanf(line, "%lx-%lx %4s", &code[code_count].start, &code[code_count].end, access);
        code_count += access[2] == 'x' && (strchr(line, '/') || strstr(line, "[vdso]"));
    }
    fclose(maps);
}

static void on_timer(int signal, siginfo_t *info, void *context) {
    CHECK(signal == SIGALRM && info->si_code == SI_TIMER, "a signal lost its origin");
    uintptr_t address = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    for (size_t i = 0; i < code_count; i++)
        if (code[i].start <= address && address < code[i].end) return;
    CHECK(allows_any_address, "a signal handler saw an address outside the program's code");
}

// The timer signals only its own thread, so the others have no cause to be interrupted.
static void under_timer(long round) {
    if (round == 0) {
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
        event._sigev_un._tid = gettid();
        struct itimerspec period = {{0, TIMER_NS}, {0, TIMER_NS}};
        timer_t timer;
        CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer), "cannot make a timer");
        CHECK(!timer_settime(timer, 0, &period, NULL), "cannot start a timer");
    }
    compute_and_check(round);
}

static void with_signals_blocked(long round) {
    static sigset_t blocked;
    sigset_t now = {0}, pending = {0};
    if (round == 0) {
        sigfillset(&now);
        pthread_sigmask(SIG_SETMASK, &now, NULL);
        pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    }
    compute_and_check(round);
    pthread_sigmask(SIG_BLOCK, NULL, &now);
    sigpending(&pending);
    for (int signal = 1; signal < NSIG; signal++) {
        CHECK(sigismember(&now, signal) == sigismember(&blocked, signal), "the mask changed");
        CHECK(sigismember(&pending, signal) != 1, "a stray signal is pending");
    }
}

static int epoll, pipe_ends[2];
// It is larger than the pipe, so each write sleeps when it is partly done.
static unsigned char message[256 << 10];

// This thread and the writer also compute, so that a profiler takes them for busy.
static void polling(long round) {
    struct epoll_event event;
    compute_and_check(round);
    CHECK(epoll_wait(epoll, &event, 1, 1) == 0, "epoll_wait was interrupted");
}

static void writing(long round) {
    compute_and_check(round);
    CHECK(write(pipe_ends[1], message, sizeof message) == sizeof message, "a write was short");
}

static void reading(long round) {
    static unsigned char received[sizeof message];
    (void)round;
    CHECK(usleep(1000) == 0, "a sleep was interrupted");
    for (size_t done = 0; done < sizeof received;) {
        ssize_t length = read(pipe_ends[0], received + done, sizeof received - done);
        CHECK(length > 0, "a read failed");
        done += length;
    }
    CHECK(!memcmp(received, message, sizeof message), "the pipe gave other bytes");
}

static struct thread {
    void (*work)(long round);
    atomic_long rounds;
} threads[] = {{under_timer, 0}, {under_timer, 0}, {with_signals_blocked, 0},
               {polling, 0},     {writing, 0},     {reading, 0}};

static void *repeat(void *argument) {
    for (struct thread *thread = argument;; thread->rounds++) thread->work(thread->rounds);
    return NULL;
}

int main(int count, char **arguments) {
    allows_any_address = count == 2 && !strcmp(arguments[1], "--any-address");
    CHECK(count == 1 || allows_any_address, "usage: self_checking [--any-address]");
    // Under Yama, only its ancestors could attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    find_code();
    for (int seed = 0; seed < SEEDS; seed++) first_pass[seed] = compute(seed);
    for (size_t i = 0; i < sizeof message; i++) message[i] = scramble(i) >> 56;
    struct sigaction action = {.sa_sigaction = on_timer, .sa_flags = SA_SIGINFO};
    epoll = epoll_create1(0);
    CHECK(epoll >= 0 && !pipe(pipe_ends) && !sigaction(SIGALRM, &action, NULL), "cannot set up");
    for (size_t i = 0; i < LENGTH(threads); i++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, repeat, &threads[i]), "cannot start a thread");
    }
    while (getchar() != EOF) {
        for (size_t i = 0; i < LENGTH(threads); i++) printf("%ld ", (long)threads[i].rounds);
        puts("");
        fflush(stdout);
    }
    CHECK(!ferror(stdin), "reading the input failed");
}
