//! Damaged quantities, durations and schedules.

use drover_fuzz::fuzz_text;

use crate::schedule::Schedule;
use crate::{Duration, Quantity};

#[test]
fn fuzz_quantities() {
    fuzz_text(5000, &["500m", "1.5Gi", "12e3", "+0.001E", "7"], |text| {
        let Ok(quantity) = text.parse::<Quantity>() else { return false };
        assert_eq!(quantity.to_string().parse(), Ok(quantity.clone()));
        assert!(quantity.units() <= quantity.millis());
        true
    });
}

#[test]
fn fuzz_durations() {
    fuzz_text(5000, &["30d", "1h30m", "45s", "720h0m0s"], |text| {
        let Ok(duration) = text.parse::<Duration>() else { return false };
        assert_eq!(duration.to_string().parse::<Duration>().ok(), Some(duration));
        true
    });
}

#[test]
fn fuzz_schedules() {
    let now = "2027-03-28T00:30:00Z".parse().unwrap();
    fuzz_text(500, &["0 2 * * sat", "*/15 9-17 1,15 jan-jun mon-fri", "@daily"], |text| {
        let Ok(schedule) = Schedule::new(text, Duration::from_secs(60), Some("Europe/Berlin"))
        else {
            return false;
        };
        assert!(
            schedule.next_start(now).is_none_or(|start| start > now && schedule.is_open(start))
        );
        true
    });
}

#[test]
fn fuzz_expressions() {
    let long = vec!["1"; 128].join("+");
    let hidden = "(')' + ".repeat(60) + "''" + &")".repeat(60);
    let samples = [
        "min(250, (vcpus - 1) * 16 + 2)",
        "((((((((vcpus)))))))) > 4 ? 'a' : [1][0]",
        &long,
        &hidden,
    ];
    fuzz_text(300, &samples, |text| {
        let compiled = crate::expression::Expression::compile(text);
        compiled.is_ok_and(|it| it.evaluate([("vcpus", 4i64.into())]).is_ok())
    });
}
