//! Intervals hold the truth, on seeded runs with every kind of noise that real ones have.

use cyclemap::estimate::By;
use cyclemap::profile::cpu_timing::Samples;
use cyclemap::profile::{Run, Site};

use crate::invented::{PERIOD, Shapes, analyse, profile, samples, site, timed_with};

const ROWS: usize = 30;
const PROFILES: usize = 60;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Log-normal, with a mean of 1.
    fn factor(&mut self, spread: f64) -> f64 {
        let normal = (0..12).map(|_| self.uniform()).sum::<f64>() - 6.0;
        (spread * normal - spread * spread / 2.0).exp()
    }

    fn poisson(&mut self, mean: f64) -> u64 {
        let (mut arrivals, mut time) = (0, -self.uniform().ln());
        while time < mean {
            (arrivals, time) = (arrivals + 1, time - self.uniform().ln());
        }
        arrivals
    }
}

/// The relative spread of a whole run, of a row in a run, and of a row in a window.
#[derive(Clone, Copy, Debug)]
struct Noise(f64, f64, f64);

/// The samples that a row draws on average.
fn truth(row: usize) -> f64 {
    600.0 / (row + 1) as f64
}

fn run(random: &mut Random, Noise(common, own, in_window): Noise) -> Run {
    let code = &Shapes::get().function("straight").instructions;
    let common = random.factor(common);
    let mut drawn = Vec::new();
    for row in 0..ROWS {
        let landing = Site {
            address: code[2 * row + 1].address,
            ..site("straight")
        };
        let per_window = truth(row) * common * random.factor(own) / 16.0;
        for window in 0..16 {
            let mean = per_window * random.factor(in_window);
            drawn.push(Samples {
                window,
                ..samples(landing, random.poisson(mean))
            });
        }
    }
    timed_with(drawn)
}

/// The share of intervals that hold the truth, and the hottest row's mean relative half-width.
fn coverage(runs: usize, noise: Noise) -> (f64, f64) {
    let (mut random, mut held, mut width) = (Random(7), 0, 0.0);
    let function = Shapes::get().function("straight");
    for _ in 0..PROFILES {
        let profile = profile((0..runs).map(|_| run(&mut random, noise)));
        for row in analyse(&profile).rows(By::Instruction) {
            let index = function.index_of(row.addresses[0]).unwrap() / 2;
            let time = row.costs.time_ns.unwrap().scaled(1.0 / PERIOD as f64);
            held += usize::from(time.holds(truth(index)));
            width += if index == 0 {
                time.half_width() / truth(0)
            } else {
                0.0
            };
        }
    }
    (
        held as f64 / (PROFILES * ROWS) as f64,
        width / PROFILES as f64,
    )
}

#[test]
fn intervals_from_repeats_hold_and_stay_useful() {
    let cases = [
        (5, Noise(0.0, 0.0, 0.0), 0.07),
        (5, Noise(0.1, 0.0, 0.0), 0.22),
        (5, Noise(0.0, 0.2, 0.0), 0.27),
        (5, Noise(0.1, 0.1, 0.3), 0.27),
        (3, Noise(0.1, 0.1, 0.0), 0.30),
        (2, Noise(0.05, 0.1, 0.0), 0.30),
    ];
    for (runs, noise, widest) in cases {
        let (held, width) = coverage(runs, noise);
        assert!(
            held >= 0.92 && width <= widest,
            "{runs} runs, {noise:?}: {held}, ±{width}"
        );
    }
}

#[test]
fn each_kind_of_noise_shows_in_its_own_part_of_the_interval() {
    let parts = |noise| {
        let mut random = Random(7);
        let profile = profile((0..8).map(|_| run(&mut random, noise)));
        let time = analyse(&profile).rows(By::Instruction)[0]
            .costs
            .time_ns
            .unwrap();
        let (parts, whole) = (time.parts, time.half_width());
        assert!((parts.total() / whole - 1.0).abs() < 0.1, "{time:?}");
        parts * (1.0 / time.value)
    };
    let (calm, noisy) = (parts(Noise(0.0, 0.0, 0.0)), parts(Noise(0.0, 0.3, 0.0)));
    // The hottest row draws 4,800 samples, which are a quarter of all.
    let poisson = 1.96 * (0.75_f64 / 4800.0).sqrt();
    for parts in [calm, noisy] {
        assert!((parts.sampling / poisson - 1.0).abs() < 0.2, "{parts:?}");
    }
    assert!(calm.between_runs < calm.allowance, "{calm:?}");
    assert!(noisy.between_runs > 4.0 * noisy.sampling, "{noisy:?}");
}

#[test]
fn intervals_from_one_run_hold_its_own_noise() {
    for (noise, widest) in [(Noise(0.0, 0.0, 0.0), 0.1), (Noise(0.0, 0.0, 0.4), 0.25)] {
        let (held, width) = coverage(1, noise);
        assert!(
            held >= 0.92 && width <= widest,
            "{noise:?}: {held}, ±{width}"
        );
    }
}

#[test]
fn a_phase_of_one_run_is_not_taken_for_noise() {
    let phase = |window| {
        let label = if window < 8 { "leaf_ret" } else { "coin_ret" };
        Samples {
            window,
            ..samples(site(label), 500)
        }
    };
    let profile = profile([timed_with((0..16).map(phase).collect())]);
    let time = analyse(&profile).rows(By::Function)[0]
        .costs
        .time_ns
        .unwrap();
    assert!(time.half_width() < 0.03 * time.value, "{time:?}");
}
