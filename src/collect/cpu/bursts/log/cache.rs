//! A first-level data cache, as large as any core's, that evicts the line used longest ago.

pub const LINE_BYTES: u64 = 64;
const SETS: u64 = 64;
const WAYS: usize = 12;

#[derive(Clone, Copy)]
pub struct Line {
    pub number: u64,
    /// A bit for each byte that has been used.
    pub used: u64,
    /// The instruction that brought it in.
    pub owner: u64,
    /// How many scattered misses in a row it took to get it.
    pub depth: u8,
}

/// In each set, the line used last comes first.
pub struct Cache(Vec<Vec<Line>>);

/// The bytes of its first line that an access uses.
pub fn mask(address: u64, bytes: u8) -> u64 {
    u64::MAX >> (LINE_BYTES - u64::from(bytes)) << (address % LINE_BYTES)
}

impl Cache {
    pub fn new() -> Self {
        Cache(vec![Vec::new(); SETS as usize])
    }

    pub fn has_neighbour(&self, number: u64) -> bool {
        let has = |number: u64| {
            let set = &self.0[(number % SETS) as usize];
            set.iter().any(|it| it.number == number)
        };
        has(number.wrapping_sub(1)) || has(number + 1)
    }

    pub fn hit(&mut self, number: u64, used: u64) -> Option<Line> {
        let set = &mut self.0[(number % SETS) as usize];
        let way = set.iter().position(|it| it.number == number)?;
        set[..=way].rotate_right(1);
        set[0].used |= used;
        Some(set[0])
    }

    /// Gives the line that made room.
    pub fn fill(&mut self, line: Line) -> Option<Line> {
        let set = &mut self.0[(line.number % SETS) as usize];
        set.insert(0, line);
        (set.len() > WAYS).then(|| set.pop())?
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.0.iter().flatten()
    }
}
