//! Feeds a parser with damaged copies of valid input. It is seeded, and not guided by coverage.
//!
//! `DROVER_FUZZ_TIMES` multiplies the number of cases, as `make fuzz` does.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

/// What parsers get wrong: the ends of ranges, and characters that mean something.
const AWKWARD: &[&str] = &[
    "0",
    "-1",
    "255",
    "65536",
    "2147483648",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "340282366920938463463374607431768211455",
    "1e308",
    "1e-400",
    ".nan",
    "0x7f",
    "null",
    "true",
    "\"\"",
    "[]",
    "{}",
    "9999-12-30T21:59:59Z",
    "-009999-01-02T02:00:00Z",
    "\u{feff}",
    "\u{1f600}",
    "é",
    "\0",
    "\r\n",
    "\t",
    "\n---\n",
    "\"",
    "'",
    "\\",
    "${",
    "%{",
    "{{",
    "&a ",
    "*a",
    "<<: ",
    "#",
    ":",
    ",",
    "/",
    "%",
];

/// Calls `parse` on about `cases` inputs. It says whether it accepted one, and must not panic.
pub fn fuzz(cases: u64, samples: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(parse(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let times = std::env::var("DROVER_FUZZ_TIMES").ok().and_then(|it| it.parse().ok());
    let (cases, mut accepted) = (cases * times.unwrap_or(1), 0);
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let mut input = samples[rng.usize(..samples.len())].to_vec();
        for _ in 0..=rng.u32(..4).saturating_sub(1) {
            let other = samples[rng.usize(..samples.len())];
            damage(&mut input, other, rng);
        }
        accepted +=
            u64::from(catch_unwind(AssertUnwindSafe(|| parse(&input))).unwrap_or_else(|panic| {
                eprintln!("case {seed} was: {}", input.escape_ascii());
                resume_unwind(panic)
            }));
    }
    println!("{cases} cases, {accepted} of them accepted");
    assert!(
        0 < accepted && accepted < cases,
        "the damage is too heavy or too light to test anything"
    );
}

/// As [`fuzz`], for a parser of text.
pub fn fuzz_text(cases: u64, samples: &[&str], parse: impl Fn(&str) -> bool) {
    fuzz(cases, samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}

fn damage(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let awkward = AWKWARD[rng.usize(..AWKWARD.len())].as_bytes().to_vec();
    let (word, span) = (word(input, rng), span(input, rng));
    let (range, replacement) = match rng.u32(..10) {
        0..3 => (word, awkward),
        3..5 => (word, other[self::word(other, rng)].to_vec()),
        5 => (span.start..span.start, awkward),
        6 => (span.clone(), rng.bool().then(|| rng.u8(..)).into_iter().collect()),
        7 => (span.clone(), input[span].repeat(1 << rng.u32(1..9))),
        8 => (span, other[self::span(other, rng)].to_vec()),
        _ => (span.start..input.len(), Vec::new()),
    };
    input.splice(range, replacement);
}

fn span(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let (start, longest) = (rng.usize(..=bytes.len()), 1 << rng.u32(..7));
    start..bytes.len().min(start + rng.usize(1..=longest))
}

/// A whole name, number or time, so that replacing it often leaves the syntax intact.
fn word(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte);
    let (before, after) = bytes.split_at(rng.usize(..=bytes.len()));
    let start = before.len() - before.iter().rev().take_while(is_part).count();
    start..before.len() + after.iter().take_while(is_part).count()
}
