// Spins in generated code that has a code address on top of its stack.
#include "spin.h"
#include <sys/mman.h>

// Each takes a count of laps, and a function that ends the program.
extern char returning[], endless[], frameless[], code_end[];
__asm__(".section .rodata\n"
        // The frame's one slot keeps the return address of an earlier call.
        "returning: push %rbp; mov %rsp, %rbp; call 9f; sub $8, %rsp\n"
        "1: dec %rdi; jnz 1b; leave; ret\n"
        // As V8 compiles a loop whose sequel has never run: a stack check, and no return.
        "endless: push %rbp; mov %rsp, %rbp; call 9f; sub $8, %rsp; push -8(%rbp); mov %rbp, %r13\n"
        "1: dec %rdi; jz 2f; cmp -8(%r13), %rsp; jne 1b; call 9f; jmp 1b\n"
        "2: call *%rsi; int3\n"
        // Here it is the true return address: a stub sets the frame up later.
        "frameless: dec %rdi; jnz frameless; call 8f; leave; ret\n"
        "8: pop %rax; push %rbp; mov %rsp, %rbp; push %rax\n"
        "9: ret\n"
        "code_end: .text");

static void end(void) { _exit(0); }

__attribute__((noipa)) void enter(char *code) {
    ((void (*)(long, void (*)(void)))code)(1000000000, end);
    end();
}

int main(int count, char **words) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, returning, code_end - returning);
    char *shape = *words[1] == 'r' ? returning : *words[1] == 'e' ? endless : frameless;
    enter(code + (shape - returning));
    return 1;
}
