//! Times two ways of doing one thing in alternating rounds, and prints them side by side.

use std::time::{Duration, Instant};

use anyhow::Result;

const WARM_UP: usize = 3;
const ROUNDS: usize = 41;

/// How a case's times are shown and judged.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// At least this many times faster than CUDA.
    Faster(f64),
    /// At most this multiple of CUDA's time.
    Within(f64),
    /// At least this share of CUDA's bandwidth, for copies of this many bytes.
    Bandwidth(f64, usize),
    /// The multiple of CUDA's time, with no target.
    None,
}

/// The time of one of `count` runs of `step`.
pub(crate) fn time(count: u32, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| step())?;
    Ok(start.elapsed().as_secs_f64() / f64::from(count))
}

pub(crate) fn print_header() {
    println!("{:<46}{:>12}{:>12}{:>10}  {:<18}Target", "Case", "CUDA", "zectx", "Ratio", "Middle half");
}

/// Each closure runs one round and gives the seconds for one operation.
pub(crate) fn compare(
    name: &str,
    goal: Goal,
    mut direct: impl FnMut() -> Result<f64>,
    mut ours: impl FnMut() -> Result<f64>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for round in 0..WARM_UP + ROUNDS {
        rounds.push(if round % 2 == 0 {
            (direct()?, ours()?)
        } else {
            ours().and_then(|ours| Ok((direct()?, ours)))?
        });
    }
    let rounds = &rounds[WARM_UP..];
    let [low, ratio, high] = quartiles(rounds.iter().map(|&(direct, ours)| match goal {
        Goal::Faster(_) | Goal::Bandwidth(..) => direct / ours,
        Goal::Within(_) | Goal::None => ours / direct,
    }));
    let show = |[_, seconds, _]: [f64; 3]| match goal {
        Goal::Bandwidth(_, bytes) => format!("{:.1} GB/s", bytes as f64 / seconds / 1e9),
        _ => format!("{:.2?}", Duration::from_secs_f64(seconds)),
    };
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let target = match goal {
        Goal::Faster(least) => format!("{least} times faster: {}", verdict(ratio >= least)),
        Goal::Bandwidth(least, _) => format!("{least} of the bandwidth: {}", verdict(ratio >= least)),
        Goal::Within(most) => format!("{most} times the time: {}", verdict(ratio <= most)),
        Goal::None => String::new(),
    };
    let direct = show(quartiles(rounds.iter().map(|round| round.0)));
    let ours = show(quartiles(rounds.iter().map(|round| round.1)));
    println!("{name:<46}{direct:>12}{ours:>12}{ratio:>10.3}  {:<18}{target}", format!("{low:.2}-{high:.2}"));
    Ok(())
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
