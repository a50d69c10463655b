//! One line on a terminal that tells how long work goes, and is gone afterwards.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::common::lock;
use crate::meter;
use crate::profile::Device;
use crate::runner::{Progress, Step};

/// Between two drawings. Work that takes less is not shown.
const TICK: Duration = Duration::from_millis(250);
const BAR_STEPS: f64 = 1000.0;

static PAINTER: Mutex<Option<(Sender<Progress>, JoinHandle<()>)>> = Mutex::new(None);
/// When cyclemap first worked out of sight.
static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) fn show(progress: Progress) {
    if !io::stderr().is_terminal() {
        return;
    }
    LazyLock::force(&BEGAN);
    let mut painter = lock(&PAINTER);
    if let Some((sender, _)) = &*painter {
        let _ = sender.send(progress);
        return;
    }
    let (sender, news) = mpsc::channel();
    // At the limit of processes, there is no progress to see.
    let thread = thread::Builder::new().spawn(move || paint(progress, &news));
    *painter = thread.ok().map(|thread| (sender, thread));
}

/// Returns once the line is free.
pub(super) fn hide() {
    if let Some((sender, thread)) = lock(&PAINTER).take() {
        drop(sender);
        let _ = thread.join();
    }
}

fn paint(first: Progress, news: &mpsc::Receiver<Progress>) {
    let (mut task, mut bar) = (Task::new(first), None);
    let mut due = Instant::now() + TICK;
    loop {
        match news.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(progress) => task = Task::new(progress),
            Err(RecvTimeoutError::Timeout) => {
                task.draw(bar.get_or_insert_with(ProgressBar::no_length));
                due = Instant::now() + TICK;
            }
            Err(RecvTimeoutError::Disconnected) => {
                return bar.iter().for_each(ProgressBar::finish_and_clear);
            }
        }
    }
}

struct Task {
    progress: Progress,
    began: Instant,
    /// The first reading of the meter, from which its pace is taken.
    first: Option<(Instant, f64)>,
}

impl Task {
    fn new(progress: Progress) -> Self {
        Task {
            progress,
            began: Instant::now(),
            first: None,
        }
    }

    /// In seconds, if it can be told.
    fn left(&mut self) -> Option<f64> {
        if let Progress::Repeat {
            this_s, later_s, ..
        } = self.progress
        {
            let rest_s = this_s - self.began.elapsed().as_secs_f64();
            return Some(rest_s.max(0.0) + later_s).filter(|&it| it > 0.0);
        }
        let done = meter::fraction().filter(|&it| it < 1.0)?;
        let (then, done_then) = *self.first.get_or_insert((Instant::now(), done));
        (done > done_then).then(|| then.elapsed().as_secs_f64() * (1.0 - done) / (done - done_then))
    }

    fn draw(&mut self, bar: &ProgressBar) {
        let (spent, left) = (BEGAN.elapsed().as_secs_f64(), self.left());
        let time = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64));
        let mut times = format!("{} spent", time(spent));
        times.extend(left.map(|it| format!(", about {} left", time(it.ceil()))));
        let template = match left {
            Some(_) => "cyclemap: {prefix} {wide_bar} {msg}",
            None => "cyclemap: {prefix} {spinner} {msg}",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_prefix(activity(self.progress));
        bar.set_message(times);
        bar.update(|state| {
            state.set_len(BAR_STEPS as u64);
            state.set_pos(left.map_or(0.0, |left| BAR_STEPS * spent / (spent + left)) as u64);
        });
    }
}

fn activity(progress: Progress) -> String {
    let name = |device| if device == Device::Cpu { "CPU" } else { "GPU" };
    match progress {
        Progress::Selftest(device) => format!("profiling the {}'s loops", name(device)),
        Progress::Repeat {
            step, timing_runs, ..
        } => match step {
            Step::Time => format!("timing run {timing_runs}"),
            Step::Count(device) => format!("counting on the {}", name(device)),
            Step::CountEither => "counting".to_owned(),
            Step::Calibrate => "reading counters".to_owned(),
        },
        Progress::Resolving => "reading recordings".to_owned(),
        Progress::Describing => "reading code and debug info".to_owned(),
        Progress::Saving => "saving".to_owned(),
        Progress::Exporting => "exporting".to_owned(),
    }
}
