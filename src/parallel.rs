//! Spreads work on a large binary or profile over a few threads.

use std::sync::Mutex;
use std::thread::ScopedJoinHandle;

/// As many threads as some work is worth, and as there are cores for.
pub fn threads(worthwhile: usize, most: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    worthwhile.clamp(1, cores.min(most))
}

/// Cuts some items into so many stretches of neighbours.
pub fn stretches<T>(items: &mut [T], count: usize) -> impl Iterator<Item = &mut [T]> {
    items.chunks_mut(items.len().div_ceil(count).max(1))
}

/// Works through items of unequal size on at most `most` threads, and keeps their order.
pub fn in_turns<T: Send, R: Send>(
    items: Vec<T>,
    most: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let workers = 0..threads(items.len(), most);
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().ok()?.next();
    let done = in_parallel(workers, |_| {
        let results = std::iter::from_fn(next).map(|(index, item)| (index, work(item)));
        results.collect::<Vec<_>>()
    });
    let mut done: Vec<_> = done.into_iter().flatten().collect();
    done.sort_unstable_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Does two things at once. The first stays on this thread.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), joined(second))
    })
}

fn joined<R>(thread: ScopedJoinHandle<R>) -> R {
    let result = thread.join();
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Works on each item in a thread of its own. The first stays on this one.
pub fn in_parallel<T: Send, R: Send>(
    mut items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let first = items.next();
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let others = threads.into_iter().map(joined);
        first.map(&work).into_iter().chain(others).collect()
    })
}

#[test]
fn work_in_turns_keeps_its_order() {
    let squares = in_turns((0..1000).collect(), 4, |number: u32| number * number);
    assert!(squares.into_iter().eq((0..1000).map(|it| it * it)));
    assert_eq!(in_turns(Vec::new(), 4, |number: u32| number), [0; 0]);
}
