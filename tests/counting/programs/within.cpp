// The functions that are named kept_* are for --within. tick() runs both inside and outside their
// calls, and only the former is reported. Loops are long enough to be translated again as hot.
#include <dlfcn.h>

#include <stdexcept>

#include "tally.h"

#define OPAQUE extern "C" __attribute__((noipa))

enum { HOT = 70000 };

OPAQUE void outside(void) {
    tick();
    __atomic_fetch_sub(&ticks, 1, __ATOMIC_RELAXED);
}

OPAQUE void kept_recursion(int depth);
OPAQUE void between(int depth) {
    kept_recursion(depth);
    tick();
}
OPAQUE void kept_recursion(int depth) {
    if (depth > 0) between(depth - 1);
    tick();
}

OPAQUE void recursion(void) {
    for (int i = 0; i < HOT; i++) kept_recursion(i % 4), outside();
}

struct Ticks {
    ~Ticks() { tick(); }
};
struct Outside {
    ~Outside() { outside(); }
};
OPAQUE void thrower(void) {
    Ticks unwound;
    throw std::runtime_error("out");
}
OPAQUE void kept_throwing(bool catches) {
    Ticks unwound;
    try {
        thrower();
    } catch (const std::exception &) {
        tick();
        if (!catches) throw;
    }
    tick();
}

OPAQUE void exceptions(void) {
    for (int i = 0; i < 200; i++) try {
            Outside unwound;
            kept_throwing(i % 2);
        } catch (const std::exception &) {
            outside();
        }
}

static sigjmp_buf outer, inner;
OPAQUE void jumper(sigjmp_buf to) {
    tick();
    siglongjmp(to, 1);
}
OPAQUE void kept_jumping(void) {
    if (!sigsetjmp(inner, 0)) jumper(inner);
    tick();
    jumper(outer);
}

OPAQUE void jumps(void) {
    for (volatile int i = 0; i < HOT; i = i + 1) {
        if (!sigsetjmp(outer, 0)) kept_jumping();
        outside();
    }
}

static void (*volatile indirect)(void) = tick;
OPAQUE void kept_tail(int way) { way ? tick() : indirect(); }
OPAQUE void into(int way) {
    outside();
    kept_tail(way);
}

OPAQUE void tails(void) {
    for (int i = 0; i < 2 * HOT; i++) into(i % 2), outside();
}

OPAQUE void *worker(void *) {
    recursion();
    return NULL;
}
OPAQUE void *helper(void *) {
    for (int i = 0; i < HOT; i++) outside();
    return NULL;
}
OPAQUE void start_and_join(void *(*work)(void *)) {
    pthread_t all[3];
    for (pthread_t &thread : all) CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    for (pthread_t thread : all) pthread_join(thread, NULL);
}

OPAQUE void threads(void) { start_and_join(worker); }

OPAQUE void kept_handing_over(void) {
    start_and_join(helper);
    tick();
}

OPAQUE void handover(void) { kept_handing_over(); }

static void ticking(int, siginfo_t *, void *) { indirect(), tick(); }
static void not_ticking(int, siginfo_t *, void *) { outside(); }
OPAQUE void kept_handler(int, siginfo_t *, void *) { jumper(outer); }
OPAQUE void kept_raising(void) {
    raise(SIGUSR1);
    tick();
}

// A thread's stack lies just below or above each of these, or far from it.
OPAQUE void *on_alternate_stack(void *memory) {
    stack_t stack = {memory, 0, 1 << 16};
    CHECK(sigaltstack(&stack, NULL) == 0);
    for (volatile int i = 0; i < 20; i = i + 1) {
        kept_raising();
        raise(SIGUSR2);
        if (!sigsetjmp(outer, 1)) raise(SIGHUP);
        outside();
    }
    return NULL;
}

OPAQUE void handlers(void) {
    handle(SIGUSR1, ticking, SA_ONSTACK);
    handle(SIGUSR2, not_ticking, SA_ONSTACK);
    handle(SIGHUP, kept_handler, SA_ONSTACK);
    alignas(4096) static char memory[6][1 << 16];
    char far[1 << 16];
    for (char *alternate : {memory[0], memory[5], far}) {
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        CHECK(pthread_attr_setstack(&attributes, memory[1], 4 << 16) == 0);
        CHECK(pthread_create(&thread, &attributes, on_alternate_stack, alternate) == 0);
        pthread_join(thread, NULL);
    }
}

// Signals fall on every instruction of the ways in and out.
OPAQUE void storm(void) {
    handle(SIGALRM, [](int, siginfo_t *, void *) {}, SA_RESTART);
    alarm_every(50);
    for (int i = 0; i < 20; i++) recursion(), tails();
    alarm_every(0);
}

OPAQUE pid_t kept_forking(void) {
    pid_t child = fork();
    tick();
    return child;
}

OPAQUE void forks(void) {
    pid_t child = kept_forking();
    outside();
    if (child) await_success(child);
}

static ucontext_t caller, coroutine;
OPAQUE void kept_yielding(void) {
    swapcontext(&coroutine, &caller);
    tick();
}

OPAQUE void coroutines(void) {
    static char stack[1 << 16];
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, kept_yielding, 0);
    swapcontext(&caller, &coroutine);
    swapcontext(&caller, &coroutine);
}

// The arguments name functions: of this file, or with its path before them, of a library.
int main(int count, char **arguments) {
    void *library = count > 2 ? dlopen(arguments[1], RTLD_NOW) : RTLD_DEFAULT;
    outside();
    ((void (*)(void (*)(void)))dlsym(library, arguments[count - 1]))(tick);
    outside();
    return report();
}
