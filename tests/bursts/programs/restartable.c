// Spends its time in a restartable sequence, which must never go on once the kernel has forgotten it.
#include "../../counting/programs/tally.h"
#include <time.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>

int main(void) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    for (long unprotected = 0; __rseq_size && clock() < CLOCKS_PER_SEC / 5;) {
        __asm__ volatile(".pushsection __rseq_cs, \"aw\"\n"
                         ".balign 32\n"
                         "9: .quad 0, 1f, 3f - 1f, 4f\n"
                         ".popsection\n"
                         "   lea 9b(%%rip), %%rax; mov $200000, %%ecx; mov %%rax, %1\n"
                         "1: cmpq $0, %1; jne 2f\n"
                         "   inc %0; jmp 3f\n"
                         "2: dec %%ecx; jnz 1b\n"
                         "3: jmp 4f\n"
                         "   .long %c2\n"
                         "4:"
                         : "+r"(unprotected), "+m"(area->rseq_cs)
                         : "i"(RSEQ_SIG)
                         : "rax", "rcx");
        CHECK(unprotected == 0);
    }
    return 0;
}
#else
int main(void) { return 0; }
#endif
