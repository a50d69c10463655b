// hazards MODE MILLISECONDS: does, for about that much CPU time, something that a tracer or a copy of
// its code could get wrong. It checks itself.
#include "../../counting/programs/tally.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <time.h>

#define OPAQUE __attribute__((noipa))

static char **command;
static long budget;

static long cpu_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

#define FOR_MS(length) for (long end = cpu_ms() + (length); cpu_ms() < end;)

// Each has code of its own, and takes some tens of microseconds.
#define WORK(name, factor)                                                          \
    static OPAQUE uint64_t name##_step(uint64_t sum, uint64_t first) {              \
        for (volatile uint64_t i = first; i < first + 100; i++) sum += factor * i;  \
        return sum;                                                                 \
    }                                                                               \
    static OPAQUE void name(void) {                                                 \
        uint64_t sum = 0;                                                           \
        for (int i = 0; i < 100; i++) sum = name##_step(sum, 100 * i);              \
        CHECK(sum == factor * 49995000ul);                                          \
    }
WORK(in_main, 3)
WORK(in_thread, 5)
WORK(in_child, 7)

static void *work_in_thread(void *result) {
    FOR_MS(budget) in_thread();
    return result;
}

static int work_in_child(void *unused) {
    FOR_MS(budget) in_child();
    return 0;
}

static void family(void) {
    pthread_t thread;
    FOR_MS(budget) in_main();
    CHECK(pthread_create(&thread, NULL, work_in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    pid_t child = fork();
    if (child == 0) _exit(work_in_child(NULL));
    await_success(child);
}

// Too tight for an anchor, which would show that another process has been there.
#define TIGHT_WORK(name, step)                                                              \
    static OPAQUE int name(void *unused) {                                                  \
        FOR_MS(budget) {                                                                    \
            uint64_t sum = 0;                                                               \
            for (uint64_t i = 0; i < 4000000; i++) __asm__("add $" #step ", %0" : "+r"(sum)); \
            CHECK(sum == step * 4000000);                                                   \
        }                                                                                   \
        return 0;                                                                           \
    }
TIGHT_WORK(add_in_parent, 3)
TIGHT_WORK(add_in_child, 5)

static void shared_memory(void) {
    static char stack[1 << 16];
    add_in_parent(NULL);
    pid_t child = vfork();
    if (child == 0) _exit(add_in_child(NULL));
    await_success(child);
    add_in_parent(NULL);
    child = clone(add_in_child, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);
    add_in_parent(NULL);
    await_success(child);
}

extern char __executable_start[], gives_one[];
__asm__(".pushsection .text\n.balign 4096\ngives_one: mov $1, %eax; ret\n.balign 4096\n.popsection");

// Code of a file that has never run becomes writable, runs, and changes.
static void patching(void) {
    enum { PAGES = 200 };
    int self = open("/proc/self/exe", O_RDONLY);
    char *pages[PAGES];
    FOR_MS(budget) {
        for (int i = 0; i < PAGES; i++)
            pages[i] = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, gives_one - __executable_start);
        for (int i = 0; i < PAGES; i++) {
            in_main_step(0, 0);
            CHECK(mprotect(pages[i], 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
            for (int value = 1; value < 200; value++) {
                CHECK((((int (*)(void))pages[i])() & 255) == value);
                pages[i][1]++;
            }
        }
        for (int i = 0; i < PAGES; i++) CHECK(munmap(pages[i], 4096) == 0);
    }
}

// The kernel drops an ignored signal unless the thread is traced.
static void ignored_signals(void) {
    int epoll = epoll_create1(0);
    struct epoll_event event;
    signal(SIGALRM, SIG_IGN);
    FOR_MS(budget) {
        for (int i = 0; i < 10; i++) in_main();
        CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL) == 0);
        CHECK(epoll_wait(epoll, &event, 1, 1) == 0);
    }
}

static void timeout_under_ignored_signals(void) {
    struct epoll_event event;
    FOR_MS(budget) in_main();
    signal(SIGALRM, SIG_IGN);
    alarm_every(2000);
    // SIGPROF ends a wait that keeps starting over, by the CPU time that each start takes.
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 200000}, NULL) == 0);
    CHECK(epoll_wait(epoll_create1(0), &event, 1, 100) == 0);
}

// Children end while one write waits for a slow reader. A handled signal must still cut it short.
static void take_note(int signal) {}

static void long_write(void) {
    static uint32_t words[1 << 16];
    for (int i = 0; i < 1 << 16; i++) words[i] = i;
    for (int round = 0; round < 4; round++) {
        int ends[2], is_handled = round == 3;
        FOR_MS(budget / 4) in_main();
        CHECK(pipe(ends) == 0 && signal(SIGUSR1, take_note) != SIG_ERR);
        pid_t parent = getpid(), reader = fork();
        if (reader == 0) {
            uint32_t word, next = 0;
            close(ends[1]);
            for (FILE *input = fdopen(ends[0], "r"); fread(&word, 4, 1, input); next++) {
                CHECK(word == next);
                if (next % 4096 == 0) usleep(2000), kill(parent, SIGCHLD), usleep(500);
                if (next == 8192 && is_handled) kill(parent, SIGUSR1), usleep(20000);
            }
            _exit(0);
        }
        long written = write(ends[1], words, sizeof words);
        CHECK(is_handled ? written > 0 : written == sizeof words);
        close(ends[0]), close(ends[1]);
        await_success(reader);
    }
}

static void long_read(void) {
    static char bytes[4 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_MS(budget) in_main();
    signal(SIGALRM, SIG_IGN);
    for (int round = 0; round < 10; round++) {
        CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL) == 0);
        CHECK((round % 2 ? read(zero, bytes, sizeof bytes) : syscall(SYS_getrandom, bytes, sizeof bytes, 0)) == sizeof bytes);
    }
}

static void setuid_exec(void) {
    FOR_MS(budget) in_main();
    CHECK(execl("./setuid", "other name", "has_rights", "0", NULL) == 0);
}

static void has_rights(void) { CHECK(geteuid() == 0 && !strcmp(command[0], "other name") && getenv("PATH")); }

static void tracing(void) {
    FOR_MS(budget) {
        FOR_MS(10) in_main();
        pid_t child = fork();
        if (child == 0) pause();
        long outcome = syscall(SYS_ptrace, PTRACE_SEIZE, child, 0, 0);
        CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child && outcome == 0);
    }
}

static void job_control(void) {
    volatile long *rounds = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        FOR_MS(budget) in_child(), ++*rounds;
        _exit(0);
    }
    for (int status;;) {
        usleep(1500);
        CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
        if (status == 0) return;
        long before = *rounds;
        usleep(300);
        CHECK(WIFSTOPPED(status) && *rounds == before && kill(child, SIGCONT) == 0);
    }
}

static void *replace_program(void *unused) {
    char rest[24];
    FOR_MS(10) in_thread();
    snprintf(rest, sizeof rest, "%ld", budget - 10);
    CHECK(execl(command[0], command[0], "exec_chain", rest, NULL) == 0);
    return NULL;
}

// In turn the first thread replaces the program, another does beside it, and another after its end.
static void exec_chain(void) {
    pthread_t thread;
    if (budget <= 0) return;
    if (budget / 10 % 3 == 0) replace_program(NULL);
    CHECK(pthread_create(&thread, NULL, replace_program, NULL) == 0);
    while (budget / 10 % 3 == 1) in_main();
    FOR_MS(5) in_main();
    pthread_exit(NULL);
}

// With every signal blocked, only SIGSTOP can stop a thread for its tracer.
static void execs(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(long){-1}, NULL, 8) == 0);
        exec_chain();
        _exit(0);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    if (WIFSTOPPED(status)) kill(child, SIGKILL);
    CHECK(status == 0);
}

static void filtered(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}) == 0);
    FOR_MS(budget) in_main();
}

static void debugged(void) {
    pid_t child = fork();
    if (child == 0) {
        CHECK(syscall(SYS_ptrace, PTRACE_TRACEME, 0, 0, 0) == 0);
        _exit(work_in_child(NULL));
    }
    await_success(child);
}

// The bytes of the first constant are a displacement that no jump can come back from. Without a
// shadow stack, rdssp leaves its register alone.
uint64_t odd(uint64_t);
__asm__(".intel_syntax noprefix\n"
        ".pushsection .data\n.balign 16\npair: .quad 0, 0\n.popsection\n"
        ".pushsection .text\n"
        ".type odd, @function\n"
        "odd: .cfi_startproc\n"
        "    mov edx, 0x7fffffff\n"
        "    xor eax, eax\n"
        "    rdsspq rax\n"
        "    add rdi, rax\n"
        "    push rbx\n"
        "    mov rbx, rdi\n"
        "    mov rcx, rdx\n"
        "    mov rax, [rip + pair]\n"
        "    mov rdx, [rip + pair + 8]\n"
        "    lock cmpxchg16b [rip + pair]\n"
        "    mov bh, [rip + pair + 9]\n"
        "    xchg rsi, [rip + pair + 8]\n"
        "    push [rip + pair]\n"
        "    pop rax\n"
        "    lea rdx, [rip + 1f]\n"
        "    push rdx\n"
        "    call [rsp]\n"
        "1:  add rsp, 16\n"
        "    movzx ebx, bh\n"
        "    mov ecx, 300\n"
        "2:  inc rax\n"
        "    addr32 loop 2b\n"
        "    add rax, rbx\n"
        "    add rax, rsi\n"
        "    pop rbx\n"
        "    rep ret\n"
        ".cfi_endproc\n"
        ".size odd, . - odd\n"
        ".popsection\n"
        ".att_syntax\n");

static void odd_instructions(void) {
    FOR_MS(budget) for (uint64_t i = 0; i < 1000; i++) CHECK(odd(i) == i + 300 + 255 + 0x7fffffff);
}

static void fresh_pages(void) {
    const size_t bytes = 1 << 20;
    FOR_MS(budget) {
        volatile char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pages != MAP_FAILED);
        for (size_t at = 0; at < bytes; at += 4) pages[at] = 1;
        munmap((void *)pages, bytes);
    }
}

int main(int count, char **arguments) {
#define MODE(name) {#name, name}
    struct {
        const char *name;
        void (*run)(void);
    } modes[] = {MODE(family), MODE(shared_memory), MODE(patching), MODE(ignored_signals), MODE(job_control),
                 MODE(execs),  MODE(exec_chain),    MODE(filtered), MODE(debugged),        MODE(odd_instructions),
                 MODE(tracing), MODE(timeout_under_ignored_signals), MODE(long_write), MODE(long_read), MODE(setuid_exec), MODE(has_rights),
                 MODE(fresh_pages)};
    CHECK(count == 3);
    command = arguments, budget = atol(arguments[2]);
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (!strcmp(arguments[1], modes[i].name)) return modes[i].run(), 0;
    return 2;
}
