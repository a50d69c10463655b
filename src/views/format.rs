//! Numbers and names as people read them.

use std::borrow::Cow;

use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(crate) use super::names::short_name;
use crate::estimate::Estimate;
use crate::profile::Profile;

/// Even in a pipe or a page, a source line is cut at this width. Generated ones can hold megabytes.
pub(crate) const MAX_LINE_WIDTH: usize = 400;

/// Of an estimate, however narrow its interval.
const MOST_DIGITS: i32 = 5;

/// Stands for a figure that is not known.
pub(crate) const UNKNOWN: &str = "–";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    #[default]
    Auto,
    Ns,
    Us,
    Ms,
    S,
}

impl Unit {
    /// The unit's symbol and its length in ns. `Auto` picks one that suits a duration of `ns`.
    pub(crate) fn for_ns(self, ns: f64) -> (&'static str, f64) {
        match self {
            Unit::Auto if ns >= 1e9 => Unit::S.for_ns(ns),
            Unit::Auto if ns >= 1e6 => Unit::Ms.for_ns(ns),
            Unit::Auto if ns >= 1e3 => Unit::Us.for_ns(ns),
            Unit::Auto | Unit::Ns => ("ns", 1.0),
            Unit::Us => ("µs", 1e3),
            Unit::Ms => ("ms", 1e6),
            Unit::S => ("s", 1e9),
        }
    }

    /// A measured duration: to three digits in `Auto`, and to the nanosecond in a named unit.
    pub(crate) fn duration(self, ns: f64) -> String {
        let (symbol, length) = self.for_ns(ns);
        let number = match self {
            Unit::Auto => significant(ns / length, 3),
            _ => fixed(ns / length, length.log10().round() as i32),
        };
        format!("{number} {symbol}")
    }

    /// An estimated duration, such as `734 ±12 ms`.
    pub(crate) fn time(self, ns: Option<Estimate>) -> String {
        let Some(ns) = ns else {
            return UNKNOWN.to_owned();
        };
        let (symbol, length) = self.for_ns(if is_bound(ns) { ns.high } else { ns.value });
        format!("{} {symbol}", estimate(Some(ns.scaled(1.0 / length))))
    }
}

/// `7.1 ±0.6`, with no more digits than the interval supports, or `<0.3` when only an upper
/// bound is known, or `13 +11/−1` when the lower end is much the closer. What is printed always
/// covers the interval.
pub fn estimate(estimate: Option<Estimate>) -> String {
    let Some(estimate) = estimate.filter(|it| it.value.is_finite() && it.high.is_finite()) else {
        return UNKNOWN.to_owned();
    };
    let reach = reach(estimate);
    if reach <= 0.0 {
        return significant(estimate.value, 4);
    }
    if is_bound(estimate) {
        let decimals = decimals_for(estimate.high, 2);
        return format!("<{}", fixed(round_up(estimate.high, decimals), decimals));
    }
    // One digit of the error is enough, unless it is a 1 or a 2, where rounding would distort it.
    let leading = reach / 10f64.powf(reach.log10().floor());
    let decimals = decimals_for(reach, if leading < 3.0 { 2 } else { 1 });
    let decimals = match is_lopsided(estimate) {
        true => decimals.max(decimals_for(estimate.value, 1)),
        false => decimals.min(decimals_for(estimate.value, MOST_DIGITS)),
    };
    let error = fixed(round_up(reach, decimals), decimals);
    let value = fixed(estimate.value, decimals);
    if is_lopsided(estimate) {
        let below = round_up(estimate.below(), decimals);
        return format!("{value} +{error}/−{}", fixed(below, decimals));
    }
    format!("{value} ±{error}")
}

/// Errors on a logarithmic scale do not make an interval this uneven until it is far wider.
fn is_lopsided(estimate: Estimate) -> bool {
    let (value, above, below) = (estimate.value, estimate.above(), estimate.below());
    above > 3.0 * below && above > 0.1 * value && below > 0.0 && below < 0.25 * value
}

fn reach(estimate: Estimate) -> f64 {
    estimate.above().max(estimate.below())
}

/// Whether the interval is so wide that only its upper end is worth showing.
pub(crate) fn is_bound(estimate: Estimate) -> bool {
    reach(estimate) >= estimate.value && !is_lopsided(estimate)
}

fn decimals_for(value: f64, digits: i32) -> i32 {
    if value.is_normal() {
        (digits - 1 - value.abs().log10().floor() as i32).min(15)
    } else {
        0
    }
}

fn round_up(value: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (value * scale - 1e-9).ceil() / scale
}

/// With thousands separators. Negative `decimals` round to tens, hundreds and so on.
fn fixed(value: f64, decimals: i32) -> String {
    let scale = 10f64.powi(decimals);
    let text = format!(
        "{:.*}",
        decimals.max(0) as usize,
        (value.abs() * scale).round() / scale
    );
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let sign = if value < 0.0 { "-" } else { "" };
    format!("{sign}{}{fraction}", separated(whole))
}

fn separated(digits: &str) -> String {
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A number to so many significant digits.
pub(crate) fn significant(value: f64, digits: i32) -> String {
    fixed(value, decimals_for(value, digits))
}

/// `62,873,916`, or `~62,900,000` for a count that is an estimate.
pub fn count(count: Option<u64>, exact: bool) -> String {
    match count {
        None => UNKNOWN.to_owned(),
        Some(count) if exact => separated(&count.to_string()),
        Some(count) => format!(
            "~{}",
            fixed(count as f64, decimals_for(count as f64, 3).min(0))
        ),
    }
}

/// The scale and suffix that shorten a number of five digits or more.
fn prefix(number: f64) -> Option<(f64, &'static str)> {
    const SCALES: [(f64, &str); 4] = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let mut scales = SCALES.into_iter().filter(|_| number >= 1e4);
    scales.find(|scale| number >= scale.0)
}

/// `90M ±19M`: an estimate for a narrow column.
pub(crate) fn brief_estimate(figure: Estimate) -> String {
    let size = if is_bound(figure) {
        figure.high
    } else {
        figure.value
    };
    let (scale, suffix) = prefix(size)
        .filter(|_| size.is_finite())
        .unwrap_or((1.0, ""));
    let text = estimate(Some(figure.scaled(1.0 / scale)));
    let text = text.replace(' ', &format!("{suffix} "));
    text.replace('/', &format!("{suffix}/")) + suffix
}

/// `62.9M`: a count for a narrow column.
pub(crate) fn brief_count(number: Option<u64>, exact: bool) -> String {
    let scaled = |number: u64| {
        let (scale, suffix) = prefix(number as f64).filter(|prefix| prefix.0 >= 1e6)?;
        let mark = if exact { "" } else { "~" };
        Some(format!(
            "{mark}{}{suffix}",
            significant(number as f64 / scale, 3)
        ))
    };
    number
        .and_then(scaled)
        .unwrap_or_else(|| count(number, exact))
}

/// `part` as a percentage of `whole`.
pub(crate) fn share(part: Option<f64>, whole: f64) -> String {
    match part
        .filter(|_| whole > 0.0)
        .map(|part| 100.0 * part / whole)
    {
        None => UNKNOWN.to_owned(),
        Some(..0.05) => "<0.1%".to_owned(),
        Some(percent @ ..9.95) => format!("{percent:.1}%"),
        Some(percent) => format!("{percent:.0}%"),
    }
}

/// A share from 0 to 1, likewise.
pub(crate) fn percent(fraction: f64) -> String {
    share(Some(fraction), 1.0)
}

/// `1 run`, `5 runs`, `2 launches`.
pub(crate) fn plural(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", separated(&number.to_string()))
}

/// Text from a profile, made safe for a terminal: a tab becomes a space, and other control
/// characters are spelt out.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |c: char| match c {
        '\t' => " ".to_owned(),
        c if is_unsafe(c) => c.escape_default().to_string(),
        c => c.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// At most `width` columns of `text`, ending in `…` if it was cut.
pub(crate) fn cut(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    let ellipsis = (width > 0).then_some('…');
    text.chars()
        .take_while(fits)
        .chain(ellipsis)
        .collect::<String>()
        .into()
}

/// `text` with no word longer than `width`.
pub(crate) fn cut_words(text: &str, width: usize) -> String {
    printable(text)
        .split(' ')
        .map(|it| cut(it, width))
        .join(" ")
}

/// The text of a line, without its indentation.
pub(crate) fn source(position: Option<(&str, u32)>, profile: &Profile) -> Option<String> {
    let text = profile.source_line(position?.0, position?.1)?;
    Some(cut(text.trim(), MAX_LINE_WIDTH).into_owned())
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `deflate.c:1402`.
pub(crate) fn short_position((path, line): (&str, u32)) -> String {
    format!("{}:{line}", file_name(path))
}

/// A cell that a spreadsheet shows as text, and never runs as a formula.
pub(crate) fn spreadsheet_safe(text: &str) -> Cow<'_, str> {
    if text
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
    {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(value: f64, low: f64, high: f64) -> Estimate {
        Estimate::exact(value).extended(value - low, high - value)
    }

    fn shown(value: f64, low: f64, high: f64) -> String {
        estimate(Some(figure(value, low, high)))
    }

    #[test]
    fn digits_follow_the_interval() {
        assert_eq!(shown(7.1234, 6.53, 7.7), "7.1 ±0.6");
        assert_eq!(shown(3.00412, 2.99, 3.018), "3.004 ±0.015");
        assert_eq!(shown(123_456.0, 119_000.0, 128_000.0), "123,000 ±5,000");
        assert_eq!(shown(286.87797, 286.8777, 286.8782), "286.88 ±0.01");
        assert_eq!(shown(0.0, 0.0, 0.3141), "<0.32");
        assert_eq!(shown(1.0, 0.03, 5.57), "<5.6");
        assert_eq!(shown(12.8, 12.2, 23.1), "13 +11/−1");
        assert_eq!(shown(7.0, 6.6, 17.5), "7 +11/−1");
        assert_eq!(shown(20.0, 17.0, 612.0), "20 +600/−10");
        assert_eq!(estimate(None), UNKNOWN);
        assert_eq!(brief_estimate(figure(902e5, 712e5, 1092e5)), "90M ±19M");
        assert_eq!(brief_estimate(figure(2040.0, 1950.0, 2130.0)), "2,040 ±90");
        let lopsided = figure(12_800.0, 12_200.0, 23_100.0);
        assert_eq!(brief_estimate(lopsided), "13k +11k/−1k");
    }

    #[test]
    fn times_take_the_unit_that_is_asked_for() {
        let time = Some(figure(7.34e8, 7.22e8, 7.46e8));
        assert_eq!(Unit::Auto.time(time), "734 ±12 ms");
        assert_eq!(Unit::Ns.time(time), "734,000,000 ±12,000,000 ns");
        assert_eq!(Unit::Auto.duration(1_234_567.0), "1.23 ms");
        assert_eq!(Unit::Us.duration(1_234_567.0), "1,234.567 µs");
    }

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\tb"), "a\\u{1b}[2J b");
        assert_eq!(spreadsheet_safe("=cmd()"), "'=cmd()");
    }
}
