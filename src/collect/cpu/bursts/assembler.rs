//! Machine code for a known address in the program.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

pub const JUMP_BYTES: u64 = 5;
pub const SHORT_JUMP_BYTES: u64 = 2;

/// The memory at an address within 2 GB of the code.
pub fn at(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}

pub struct Assembler {
    encoder: Encoder,
    here: u64,
}

impl Assembler {
    pub fn new(address: u64) -> Self {
        Assembler {
            encoder: Encoder::new(64),
            here: address,
        }
    }

    pub fn here(&self) -> u64 {
        self.here
    }

    /// What has been written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.encoder.take_buffer()
    }

    pub fn copy(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.here += bytes.len() as u64;
    }

    /// An instruction of our own, or one that [`can_encode`] has passed.
    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        let length = instruction.and_then(|it| self.encoder.encode(&it, self.here));
        self.here += length.expect("the instruction can be encoded") as u64;
    }

    pub fn branch(&mut self, code: Code, target: u64) {
        self.put(Instruction::with_branch(code, target));
    }

    pub fn jump(&mut self, target: u64) {
        self.branch(Code::Jmp_rel32_64, target);
    }

    /// `jmp [address]`
    pub fn jump_through(&mut self, address: u64) {
        self.put(Instruction::with1(Code::Jmp_rm64, at(address)));
    }

    pub fn constant(&mut self, register: Register, value: u64) {
        self.put(Instruction::with2(Code::Mov_r64_imm64, register, value));
    }

    pub fn load(&mut self, register: Register, memory: MemoryOperand) {
        let code = match register.is_gpr32() {
            true => Code::Mov_r32_rm32,
            false => Code::Mov_r64_rm64,
        };
        self.put(Instruction::with2(code, register, memory));
    }

    pub fn store(&mut self, memory: MemoryOperand, register: Register) {
        let code = match register.is_gpr32() {
            true => Code::Mov_rm32_r32,
            false => Code::Mov_rm64_r64,
        };
        self.put(Instruction::with2(code, memory, register));
    }

    pub fn lea(&mut self, register: Register, memory: MemoryOperand) {
        let code = match register.is_gpr32() {
            true => Code::Lea_r32_m,
            false => Code::Lea_r64_m,
        };
        self.put(Instruction::with2(code, register, memory));
    }

    pub fn syscall(&mut self) {
        self.put(Ok(Instruction::with(Code::Syscall)));
    }

    /// Puts a word among the code, where control does not come, and gives its address. It is
    /// aligned, since a program may turn on alignment checking.
    pub fn literal(&mut self, value: u64) -> u64 {
        let address = self.here.next_multiple_of(8);
        self.copy(&[0; 8][..(address - self.here) as usize]);
        self.copy(&value.to_le_bytes());
        address
    }
}

pub fn can_encode(instruction: &Instruction) -> bool {
    Encoder::new(64).encode(instruction, 0).is_ok()
}
