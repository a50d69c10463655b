//! False alarms, power and coverage of `diff`'s tests, on simulated runs.

use cyclemap::estimate::diff::{Outcome, Pair, Series, Verdict, judge_rows, judge_total};

const SAMPLE_NS: f64 = 250_000.0;
const TRIALS: usize = 200;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((mixed ^ (mixed >> 31)) >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    fn factor(&mut self, spread: f64) -> f64 {
        (spread * self.normal()).exp()
    }

    fn poisson(&mut self, mean: f64) -> f64 {
        if mean > 50.0 {
            return (mean + mean.sqrt() * self.normal()).round();
        }
        let arrivals = std::iter::repeat_with(|| -self.uniform().ln()).scan(0.0, |time, gap| {
            *time += gap;
            Some(*time)
        });
        arrivals.take_while(|&time| time < mean).count() as f64
    }
}

/// A program's rows, and the noise of the machine that runs it, as relative spreads.
#[derive(Clone)]
struct Setting {
    /// Each row's expected samples in a run.
    rows: Vec<f64>,
    runs: usize,
    /// Of a whole run.
    run_noise: f64,
    /// Of the noisiest row in a run. The others have less.
    row_noise: f64,
    /// Of a row in all runs of a profile.
    lasting_noise: f64,
}

impl Setting {
    /// 150 rows whose times follow Zipf's law, on a shared virtual machine.
    fn noisy(runs: usize) -> Self {
        Setting {
            rows: (1..=150).map(|rank| 800.0 / f64::from(rank)).collect(),
            runs,
            run_noise: 0.15,
            row_noise: 0.06,
            lasting_noise: 0.015,
        }
    }

    fn profile(&self, random: &mut Random, scale: impl Fn(usize) -> f64) -> Vec<Series> {
        let speeds = Vec::from_iter((0..self.runs).map(|_| random.factor(self.run_noise)));
        let series = |(row, samples): (usize, &f64)| {
            let mean = samples * scale(row) * random.factor(self.lasting_noise);
            let noise = self.row_noise / (1 + row % 3) as f64;
            let run = |speed: &f64| {
                let mean = mean * speed * random.factor(noise);
                random.poisson(mean) * SAMPLE_NS
            };
            Series {
                by_run_ns: speeds.iter().map(run).collect(),
                sample_ns: SAMPLE_NS,
            }
        };
        self.rows.iter().enumerate().map(series).collect()
    }

    /// The outcomes of the total and of the rows in many comparisons, in which each row's true
    /// time is multiplied by `scale`.
    fn compare(&self, scale: impl Fn(usize) -> f64) -> Vec<(Outcome, Vec<Outcome>)> {
        let mut random = Random(self.runs as u64);
        let pair = |(old, new)| Pair {
            old,
            new,
            same_work: true,
        };
        let trial = |_| {
            let old = self.profile(&mut random, |_| 1.0);
            let new = self.profile(&mut random, &scale);
            let total = judge_total(&pair((sum(&old), sum(&new))));
            let pairs = Vec::from_iter(old.into_iter().zip(new).map(pair));
            (total, judge_rows(&pairs, 1.0).outcomes)
        };
        (0..TRIALS).map(trial).collect()
    }
}

fn sum(rows: &[Series]) -> Series {
    let of_run = |run: usize| rows.iter().map(|row| row.by_run_ns[run]).sum();
    Series {
        by_run_ns: (0..rows[0].runs()).map(of_run).collect(),
        sample_ns: SAMPLE_NS,
    }
}

fn rate<T>(trials: &[T], happened: impl Fn(&T) -> bool) -> f64 {
    trials.iter().filter(|trial| happened(trial)).count() as f64 / trials.len() as f64
}

fn only(row: usize, factor: f64) -> impl Fn(usize) -> f64 {
    move |index| if index == row { factor } else { 1.0 }
}

fn significant(rows: &[Outcome]) -> Vec<usize> {
    (0..rows.len())
        .filter(|&row| rows[row].is_significant())
        .collect()
}

#[test]
fn an_unchanged_program_raises_few_false_alarms() {
    let few_rows = Setting {
        rows: vec![3000.0, 40.0],
        ..Setting::noisy(5)
    };
    let quiet = Setting {
        run_noise: 0.002,
        row_noise: 0.002,
        ..Setting::noisy(5)
    };
    for setting in [
        Setting::noisy(3),
        Setting::noisy(5),
        Setting::noisy(20),
        few_rows,
        quiet,
    ] {
        let trials = setting.compare(|_| 1.0);
        let alarms = rate(&trials, |(total, rows)| {
            total.is_significant() || !significant(rows).is_empty()
        });
        assert!(alarms <= 0.05, "{alarms} with {} runs", setting.runs);
    }
}

#[test]
fn a_hot_line_that_is_30_percent_slower_is_found_alone() {
    let trials = Setting::noisy(8).compare(only(1, 1.3));
    let found = rate(&trials, |(_, rows)| {
        significant(rows) == [1] && rows[1].verdict == Some(Verdict::Slower)
    });
    assert!(found >= 0.9, "{found}");
}

#[test]
fn a_line_with_most_of_the_time_does_not_make_the_others_look_faster() {
    let mut setting = Setting::noisy(10);
    setting.rows[0] = 20_000.0;
    let trials = setting.compare(only(0, 1.3));
    let found = rate(&trials, |(_, rows)| significant(rows) == [0]);
    assert!(found >= 0.9, "{found}");
}

#[test]
fn of_two_kernels_the_one_that_changed_is_named() {
    let setting = Setting {
        rows: vec![50_000.0, 20_000.0],
        runs: 3,
        run_noise: 0.003,
        row_noise: 0.003,
        lasting_noise: 0.003,
    };
    for (row, factor) in [(0, 1.3), (1, 1.3), (0, 0.2)] {
        let trials = setting.compare(only(row, factor));
        let found = rate(&trials, |(_, rows)| significant(rows) == [row]);
        assert!(found >= 0.95, "{found} for row {row} times {factor}");
    }
}

#[test]
fn a_slower_machine_changes_the_total_and_no_row() {
    let trials = Setting::noisy(8).compare(|_| 1.6);
    let slower = rate(&trials, |(total, _)| total.verdict == Some(Verdict::Slower));
    let alarms = rate(&trials, |(_, rows)| !significant(rows).is_empty());
    assert!(slower >= 0.95 && alarms <= 0.025, "{slower}, {alarms}");
}

#[test]
fn a_row_that_stands_still_while_the_rest_speeds_up_is_seldom_called_slower() {
    let trials = Setting::noisy(5).compare(|row| if row == 2 { 1.0 } else { 0.4 });
    let alarms = rate(&trials, |(_, rows)| rows[2].is_significant());
    assert!(alarms <= 0.05, "{alarms}");
}

#[test]
fn code_that_is_gone_is_significant_and_has_no_ratio() {
    let trials = Setting::noisy(3).compare(only(0, 0.0));
    let found = rate(&trials, |(_, rows)| {
        rows[0].verdict == Some(Verdict::Faster) && rows[0].time_change.is_none()
    });
    assert!(found >= 0.95, "{found}");
}

#[test]
fn intervals_hold_the_true_change() {
    for runs in [3, 8] {
        let trials = Setting::noisy(runs).compare(only(1, 1.3));
        let holds =
            |outcome: &Outcome, truth| outcome.time_change.is_some_and(|it| it.holds(truth));
        let of_rows = Vec::from_iter(trials.iter().flat_map(|(_, rows)| {
            (0..40).map(|row| holds(&rows[row], if row == 1 { 0.3 } else { 0.0 }))
        }));
        let whole: f64 = Setting::noisy(runs).rows.iter().sum();
        let total = rate(&trials, |(total, _)| holds(total, 0.3 * 400.0 / whole));
        let changed = rate(&trials, |(_, rows)| holds(&rows[1], 0.3));
        for coverage in [rate(&of_rows, |&held| held), total, changed] {
            assert!(
                (0.91..0.995).contains(&coverage),
                "{coverage} with {runs} runs"
            );
        }
    }
}

fn measured(old_ms: [f64; 10], new_ms: [f64; 10]) -> Pair {
    let series = |ms: [f64; 10]| Series {
        by_run_ns: ms.map(|ms| ms * 1e6).into(),
        sample_ns: SAMPLE_NS,
    };
    Pair {
        old: series(old_ms),
        new: series(new_ms),
        same_work: true,
    }
}

#[test]
fn a_neighbour_that_slows_a_stretch_of_runs_is_not_a_slowdown() {
    let calm = [181., 178., 185., 180., 183., 179., 186., 182., 177., 184.];
    let disturbed = [180., 183., 178., 290., 305., 298., 310., 287., 301., 295.];
    assert!(!judge_total(&measured(calm, disturbed)).is_significant());
    assert!(judge_total(&measured(calm, calm.map(|ms| 1.2 * ms))).is_significant());
}

#[test]
fn one_erratic_row_does_not_hide_a_change_in_another() {
    let steady = [60., 61., 59., 60., 62., 58., 60., 61., 59., 60.];
    let erratic = [90., 300., 40., 250., 35., 280., 320., 60., 45., 200.];
    let mut pairs = vec![measured(steady, steady); 3];
    pairs.push(measured(erratic, erratic.map(|ms| 1.5 * ms)));
    pairs.push(measured(steady, steady.map(|ms| 1.3 * ms)));
    assert_eq!(significant(&judge_rows(&pairs, 1.0).outcomes), [4]);
}

#[test]
fn a_rewrite_of_most_lines_is_not_taken_for_noise() {
    let steady = [600., 601., 599., 600., 602., 598., 600., 601., 599., 600.];
    let factors = [1.0, 1.0, 1.0, 0.2, 0.3, 3.0, 5.0, 8.0];
    let pairs = factors.map(|factor| measured(steady, steady.map(|ms| factor * ms)));
    assert_eq!(
        significant(&judge_rows(&pairs, 1.0).outcomes),
        [3, 4, 5, 6, 7]
    );
}

#[test]
fn two_runs_give_no_verdict_however_large_the_change() {
    for (total, rows) in Setting::noisy(2).compare(only(0, 10.0)) {
        assert_eq!(total, Outcome::default());
        assert!(rows.iter().all(|row| *row == Outcome::default()));
    }
}
