//! Finds where the lines of a source file went when it was edited.

use std::collections::HashMap;
use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff};

/// Two lines of a rewritten passage are the same line if they are at least this alike.
const MIN_LIKENESS: f64 = 0.5;
/// In larger rewritten passages, only lines that are unchanged are matched.
const MAX_PAIRS: usize = 10_000;
/// A diff can take time by the square of its lines, so longer files are compared in pieces.
const MAX_LINES: usize = 4000;

/// The new number of each old line that survived. Lines are counted from 1.
#[derive(Debug, Default)]
pub struct LineMap(HashMap<u32, u32>);

impl LineMap {
    /// Matches unchanged lines first, then lines that moved, and then lines that were edited in
    /// place. Indentation is ignored.
    pub fn new(old: &str, new: &str) -> Self {
        let old: Vec<&str> = old.lines().map(str::trim).collect();
        let new: Vec<&str> = new.lines().map(str::trim).collect();
        let edits = edits(
            &old,
            &new,
            [0..old.len(), 0..new.len()],
            anchors(&old, &new),
        );
        let mut matcher = Matcher {
            target: vec![None; old.len()],
            taken: vec![false; new.len()],
            old,
            new,
        };
        for edit in edits.iter().filter(|op| op.tag() == DiffTag::Equal) {
            for (from, to) in edit.old_range().zip(edit.new_range()) {
                matcher.join(from, to);
            }
        }
        matcher.join_moved();
        for edit in edits.iter().filter(|op| op.tag() == DiffTag::Replace) {
            matcher.join_edited(edit.old_range(), edit.new_range());
        }
        let numbered = (1..).zip(matcher.target);
        let survivors = numbered.filter_map(|(from, to)| Some((from, to? as u32 + 1)));
        LineMap(survivors.collect())
    }

    pub fn get(&self, old_line: u32) -> Option<u32> {
        self.0.get(&old_line).copied()
    }
}

/// The two places of each line that is once in each file, in the old file's order.
fn anchors(old: &[&str], new: &[&str]) -> Vec<[usize; 2]> {
    let mut places = HashMap::<&str, [Vec<usize>; 2]>::new();
    for (side, lines) in [old, new].into_iter().enumerate() {
        for (index, line) in lines.iter().enumerate() {
            places.entry(line).or_default()[side].push(index);
        }
    }
    let all = old.iter().map(|line| &places[line]);
    let unique = all.filter(|[old, new]| old.len() == 1 && new.len() == 1);
    unique.map(|[old, new]| [old[0], new[0]]).collect()
}

/// Each cut leaves a piece at most three quarters of the anchors, or else half of the lines.
fn edits(
    old: &[&str],
    new: &[&str],
    [from, to]: [Range<usize>; 2],
    anchors: Vec<[usize; 2]>,
) -> Vec<DiffOp> {
    if from.len() + to.len() <= MAX_LINES {
        return capture_diff(Algorithm::Patience, old, from, new, to);
    }
    // The anchor with the median shift is unlikely to be in a passage that moved.
    let mut middle = anchors[anchors.len() / 4..anchors.len() - anchors.len() / 4].to_vec();
    middle.sort_by_key(|&[from, to]| to as isize - from as isize);
    let halfway = [&from, &to].map(|range| range.start.midpoint(range.end));
    let [a, b] = middle.get(middle.len() / 2).copied().unwrap_or(halfway);
    let (mut before, mut after) = (anchors.clone(), anchors);
    before.retain(|it| it[0] < a && it[1] < b);
    after.retain(|it| it[0] > a && it[1] > b);
    let before = edits(old, new, [from.start..a, to.start..b], before);
    [before, edits(old, new, [a..from.end, b..to.end], after)].concat()
}

struct Matcher<'t> {
    old: Vec<&'t str>,
    new: Vec<&'t str>,
    target: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Matcher<'_> {
    fn join(&mut self, from: usize, to: usize) {
        self.target[from] = Some(to);
        self.taken[to] = true;
    }

    /// Lines with the same text are paired in order, if as many went as came.
    fn join_moved(&mut self) {
        let mut by_text = HashMap::<&str, (Vec<usize>, Vec<usize>)>::new();
        for from in (0..self.old.len()).filter(|&from| self.target[from].is_none()) {
            by_text.entry(self.old[from]).or_default().0.push(from);
        }
        for to in (0..self.new.len()).filter(|&to| !self.taken[to]) {
            by_text.entry(self.new[to]).or_default().1.push(to);
        }
        for (went, came) in by_text.into_values() {
            if went.len() == came.len() {
                for (from, to) in went.into_iter().zip(came) {
                    self.join(from, to);
                }
            }
        }
    }

    /// Pairs the most alike lines first. One line that replaces one line is always a pair.
    fn join_edited(&mut self, old: Range<usize>, new: Range<usize>) {
        let old: Vec<usize> = old.filter(|&from| self.target[from].is_none()).collect();
        let new: Vec<usize> = new.filter(|&to| !self.taken[to]).collect();
        if let ([from], [to]) = (&old[..], &new[..]) {
            return self.join(*from, *to);
        }
        if old.len().saturating_mul(new.len()) > MAX_PAIRS {
            return;
        }
        let mut candidates = Vec::new();
        for &from in &old {
            let likeness = |&to: &usize| strsim::sorensen_dice(self.old[from], self.new[to]);
            candidates.extend(new.iter().map(|to| (likeness(to), from, *to)));
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (likeness, from, to) in candidates {
            if likeness >= MIN_LIKENESS && self.target[from].is_none() && !self.taken[to] {
                self.join(from, to);
            }
        }
    }
}
