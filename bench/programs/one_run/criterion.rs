//! A hash under criterion, which chooses the number of calls by the clock.

use std::hint::black_box;

use criterion::{criterion_group, criterion_main, Criterion};

/// Each byte is a dependent `xor` and `imul`, so 64 bytes take 256 cycles.
#[inline(never)]
#[no_mangle]
fn fnv1a(hash: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(hash, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn hashing(criterion: &mut Criterion) {
    let (mut hash, bytes) = (1, [7; 64]);
    criterion.bench_function("hashing", |bencher| {
        // Each call starts from the last one's result, so that calls do not overlap.
        bencher.iter(|| hash = fnv1a(hash, black_box(&bytes[..])));
    });
    black_box(hash);
}

criterion_group!(benches, hashing);
criterion_main!(benches);
