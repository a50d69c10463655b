//! From frames to series and to text, on made-up and on arbitrary input.

use cyclemap::profile::Device;
use cyclemap::profile::watch::{Series, Watch};
use cyclemap::recording::gpu::{Launch, Queue};
use cyclemap::recording::watch::{Counter, Samples, Source, WatchFrame};
use cyclemap::resolve::watch::{Decoder, Event, Track};
use cyclemap::units::Nanos;
use cyclemap::views::table::Screen;
use cyclemap::views::watch::{Live, Records, Syntax, Ticker, summary};
use proptest::collection::vec;
use proptest::prelude::*;

fn empty(additive: bool) -> Series {
    Series {
        device: Device::Cpu,
        name: "x".to_owned(),
        unit: String::new(),
        points: Vec::new(),
        index: 0,
        additive,
        gaps: Vec::new(),
    }
}

fn source(gpu: Option<u32>, counters: &[&str], metrics: &[&str]) -> WatchFrame {
    let counter = |name: &&str| Counter {
        name: name.to_string(),
        unit: "unit".to_owned(),
    };
    WatchFrame::Source(Source {
        id: 0,
        gpu,
        counters: counters.iter().map(counter).collect(),
        metrics: metrics.iter().map(|name| name.to_string()).collect(),
    })
}

fn samples(spans: &[(u64, u64)], values: &[f64]) -> WatchFrame {
    WatchFrame::Samples(Samples {
        source: 0,
        spans: spans
            .iter()
            .map(|span| (Nanos(span.0), Nanos(span.1)))
            .collect(),
        values: values.to_vec(),
    })
}

fn decode(frames: Vec<WatchFrame>) -> Vec<Event> {
    let (mut decoder, mut events) = (Decoder::new(Nanos(1000)), Vec::new());
    for frame in frames {
        decoder.decode(0, frame, &mut |event| events.push(event));
    }
    events
}

pub fn show(mut view: impl Live, events: &[Event]) -> String {
    let mut text = Vec::new();
    for event in events {
        view.event(&mut text, event.clone()).unwrap();
    }
    view.caught_up(&mut text, Nanos(1_000_000_000)).unwrap();
    crate::plain(&text)
}

#[test]
fn a_ratio_without_cycles_is_unknown_and_not_zero() {
    let events = decode(vec![
        source(None, &["instructions", "cycles"], &["ipc"]),
        samples(
            &[(1000, 1010), (1010, 1020), (1020, 1030)],
            &[30.0, 20.0, 0.0, 0.0, f64::NAN, 5.0],
        ),
    ]);
    assert_eq!(
        show(Records::new(Syntax::Csv), &events),
        "kind,device,name,start_ns,end_ns,value,unit\ncounter,cpu,ipc,0,10,1.5,instructions per cycle\n"
    );
}

#[test]
fn an_idle_gpu_has_no_ipc() {
    let counters = [
        "sm__inst_executed.avg.per_cycle_active",
        "sm__cycles_active.sum",
    ];
    let spans = [(1000, 1010), (1010, 1020)];
    let events = decode(vec![
        source(Some(0), &counters, &["ipc"]),
        samples(&spans, &[0.0, 0.0, 0.0, 9.0]),
    ]);
    let text = show(Records::new(Syntax::Csv), &events);
    assert!(
        text.ends_with("unit\ncounter,gpu0,ipc,10,20,0,ratio\n"),
        "{text}"
    );
}

#[test]
fn a_kernels_name_stays_text() {
    let name = "=f(\"a\", b)\n\x1b[2J";
    let kernel = Launch {
        queue: Queue {
            device: 1,
            context: 0,
            stream: 7,
        },
        start: Nanos(1005),
        duration: Nanos(4),
        ..Launch::default()
    };
    let events = decode(vec![
        source(Some(1), &["sm__inst_executed.sum"], &[]),
        samples(&[(1000, 2000)], &[5.0]),
        WatchFrame::KernelName(name.to_owned()),
        WatchFrame::Launches(vec![kernel]),
    ]);
    let text = show(Records::new(Syntax::Csv), &events);
    let row = csv::Reader::from_reader(text.as_bytes())
        .records()
        .last()
        .unwrap()
        .unwrap();
    assert_eq!(
        row,
        vec![
            "kernel",
            "gpu1",
            "'=f(\"a\", b)\\n\\u{1b}[2J",
            "5",
            "9",
            "",
            ""
        ]
    );
    let text = show(Records::new(Syntax::JsonLines), &events);
    let line: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert_eq!(
        (line["name"].as_str(), line["value"].is_null()),
        (Some(name), true)
    );
    let text = show(Ticker::new(Screen::default()), &events);
    assert!(
        text.ends_with("5.00 M/s  =f(\"a\", b)\\n\\u{1b}[2J\n"),
        "{text}"
    );
}

fn any_frame() -> impl Strategy<Value = WatchFrame> {
    const NAMES: [&str; 6] = [
        "ipc",
        "cycles",
        "instructions",
        "inst_executed",
        "smsp__inst_executed.sum",
        "__.",
    ];
    let names = || vec(prop::sample::select(&NAMES[..]), 0..4);
    let instant = || prop_oneof![0..3000u64, any::<u64>(), Just(u64::MAX)];
    let kernel = (0..3u32, instant(), instant()).prop_map(|(kernel, start, duration)| {
        WatchFrame::Launches(vec![Launch {
            kernel,
            start: Nanos(start),
            duration: Nanos(duration),
            ..Launch::default()
        }])
    });
    prop_oneof![
        (any::<Option<u32>>(), names(), names()).prop_map(|it| source(it.0, &it.1, &it.2)),
        (
            vec((instant(), instant()), 0..9),
            vec(prop::num::f64::ANY, 0..30)
        )
            .prop_map(|it| samples(&it.0, &it.1)),
        any::<String>().prop_map(WatchFrame::KernelName),
        kernel,
    ]
}

proptest! {
    #![proptest_config(crate::support::seeded(256))]

    #[test]
    fn a_full_track_keeps_totals_and_means(steps in vec((0..40u64, 1..50u64, 0..1000u32), 1..300), limit in 8..40usize) {
        let (mut counts, mut levels) = (Track::new(empty(true), limit), Track::new(empty(false), limit));
        let (mut now, mut busy, mut weighted) = (100, 0, 0.0);
        for &(gap, length, value) in &steps {
            now += gap.saturating_sub(20);
            counts.add(Nanos(now), Nanos(now + length), value.into());
            levels.add(Nanos(busy), Nanos(busy + length), value.into());
            (now, busy) = (now + length, busy + length);
            weighted += f64::from(value) * length as f64;
        }
        prop_assert_eq!(counts.is_coarsened(), steps.len() > limit);
        let (counts, levels) = (counts.into_series(), levels.into_series());
        prop_assert!(counts.points.len() <= limit && counts.gaps.len() <= limit);
        prop_assert!(counts.intervals().all(|(start, end, _)| Nanos(100) <= start && start < end));
        let total: f64 = steps.iter().map(|step| f64::from(step.2)).sum();
        prop_assert_eq!(counts.points.iter().map(|point| point.1).sum::<f64>(), total);
        let kept: f64 = levels.intervals().map(|(start, end, value)| value * end.since(start).as_f64()).sum();
        prop_assert!((kept - weighted).abs() <= 1e-9 * weighted);
    }

    #[test]
    fn any_frames_give_well_formed_output(frames in vec(any_frame(), 0..12)) {
        let events = decode(frames);
        for line in show(Records::new(Syntax::JsonLines), &events).lines() {
            prop_assert!(serde_json::from_str::<serde_json::Value>(line).is_ok(), "{}", line);
        }
        let text = show(Records::new(Syntax::Csv), &events);
        prop_assert!(csv::Reader::from_reader(text.as_bytes()).records().all(|row| row.is_ok()));
        show(Ticker::new(Screen { width: Some(20) }), &events);
        let mut tracks = Vec::new();
        for event in events {
            match event {
                Event::Series(series) => tracks.push(Track::new(series, 8)),
                Event::Value(it) => tracks[it.series].add(it.start, it.end, it.value),
                _ => {}
            }
        }
        let series = Track::join(tracks).into_iter().map(Track::into_series).collect();
        summary(&mut Vec::new(), Screen::default(), &Watch { series, ..Watch::default() }).unwrap();
    }
}
