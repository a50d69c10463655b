# Small flow graphs for the estimator's tests, which invent their samples and counts.
# It is never run. Tests name instructions by their labels.
.intel_syntax noprefix
.macro function name
    .globl \name
    .type \name, @function
\name:
.endm
.macro end name
    .size \name, . - \name
.endm

function _start
                xor ebp, ebp
start_call:     call caller
start_after:    hlt
end _start

function caller
                push rbx
caller_call:    call leaf
caller_after:   dec rbx
caller_branch:  jnz caller_call
caller_again:   call caller
caller_pop:     pop rbx
caller_ret:     ret
end caller

function leaf
                imul rax, rax
leaf_ret:       ret
end leaf

function join
                test eax, 1
join_branch:    jz join_join
join_root:      sqrtsd xmm0, xmm0
join_join:      inc rax
join_back:      jmp join
end join

function coin
                test eax, 64
coin_branch:    jz coin_tails
coin_heads:     inc rdx
coin_jump:      jmp coin_join
coin_padding:   nop
coin_tails:     inc rcx
coin_join:      add r8, 1
coin_ret:       ret
end coin

function loads
                test eax, 1
loads_branch:   jz loads_other
loads_miss:     mov rax, [rdi]
loads_ret:      ret
loads_other:    inc rax
loads_end:      ret
end loads

function forward
                inc rdi
forward_jump:   jmp leaf
end forward

function dispatch
                call forward
dispatch_any:   call rax
dispatch_ret:   ret
end dispatch

function touch
                add rsi, rdi
touch_store:    mov byte ptr [rdi], 1
touch_step:     add rdi, 4096
                cmp rdi, rsi
touch_back:     jne touch_store
touch_ret:      ret
end touch

function system
                mov eax, 110
system_call:    syscall
system_after:   mov ecx, 4096
system_copy:    rep movsb
system_ret:     ret
end system

function waits
                imul rax, rax
waits_pause:    pause
waits_check:    cmp dword ptr [rdi], 0
waits_again:    je waits_pause
waits_poll:     mov eax, [rsi]
                test eax, eax
                jz waits_poll
waits_walk:     mov rsi, [rsi]
                test rsi, rsi
                jnz waits_walk
waits_scan:     inc rdi
                cmp byte ptr [rdi], 0
                jne waits_scan
waits_ret:      ret
end waits

function pthread_mutex_lock
                lock cmpxchg [rdi], esi
lock_check:     jnz lock_pause
lock_ret:       ret
lock_pause:     pause
                jmp pthread_mutex_lock
end pthread_mutex_lock

function vectors
                vaddps ymm0, ymm0, ymm1
vectors_sse:    paddd xmm0, xmm1
vectors_scalar: addsd xmm0, xmm1
vectors_clear:  pxor xmm0, xmm0
vectors_jump:   jmp vectors_ret
                .byte 0x48, 0xb8            # would swallow what follows
vectors_ret:    ret
                .fill 8, 1, 0xcc
end vectors

function straight
                .rept 64
                imul rax, rax
                .endr
                ret
end straight

function links
                mov edx, 3
links_add:      add rax, rdx
links_imul:     imul rax, rdx
links_other:    add rcx, rdx
links_xor:      xor rax, rdx
links_load:     mov rax, [rsi + rax * 8]
links_neg:      neg rax
links_not:      not rax
links_last:     add rax, rdx
links_ret:      ret
end links

function ring
                xor eax, eax
ring_load:      mov rax, [rsi + rax * 8]
ring_imul:      imul rax, rdx
ring_other:     add rcx, rdx
ring_xor:       xor rax, rdx
ring_count:     dec rdi
ring_back:      jnz ring_load
ring_ret:       ret
end ring

function twins
                xorps xmm2, xmm2
twins_first:    addsd xmm0, xmm2
twins_second:   addsd xmm1, xmm2
twins_count:    dec rdi
twins_back:     jnz twins_first
twins_ret:      ret
end twins

function spilled
                mov edx, 3
spilled_load:   mov rax, [rbp - 8]
spilled_imul:   imul rax, rdx
spilled_store:  mov [rbp - 8], rax
                dec rdi
spilled_back:   jnz spilled_load
spilled_ret:    ret
end spilled
