//! Reasons to doubt the figures.

use super::results::{Results, Series};

const NOISY_SPREAD: f64 = 0.10;
const BUSY_SHARE: f64 = 0.25;
const FEW_REPEATS: usize = 3;

/// `busy` is the share of the processors that others used between the repeats.
pub fn about(results: &Results, busy: Option<f64>) -> Vec<String> {
    let mut warnings = Vec::new();
    let limit = ("the disk's limit", &results.limit.write.bytes_per_second);
    let strategies = results.strategies.iter();
    let series = strategies.map(|each| (each.name.as_str(), &each.durable.seconds));
    warnings.extend(noise([limit].into_iter().chain(series), busy));
    if results.repeats < FEW_REPEATS {
        warnings.push(format!(
            "fewer than {FEW_REPEATS} repeats cannot show the spread. Raise --repeats"
        ));
    }
    let filesystem = &results.host.filesystem;
    if ["tmpfs", "ramfs"].contains(&filesystem.as_str()) {
        warnings.push(format!(
            "--dir is on {filesystem}, where nothing is durable and no load is cold"
        ));
    }
    if cfg!(debug_assertions) {
        warnings.push("this is a debug build, which slows the Rust strategies".into());
    }
    warnings
}

fn noise<'a>(
    series: impl Iterator<Item = (&'a str, &'a Series)>,
    busy: Option<f64>,
) -> Option<String> {
    let unsteady = series.filter(|(_, series)| series.spread() > NOISY_SPREAD);
    let unsteady: Vec<_> = unsteady.map(|(name, _)| name).collect();
    let mut signs = Vec::new();
    if let Some(busy) = busy.filter(|&busy| busy > BUSY_SHARE) {
        signs.push(format!("others used {:.0}% of the CPU", 100.0 * busy));
    }
    if !unsteady.is_empty() {
        let (spread, names) = (100.0 * NOISY_SPREAD, unsteady.join(", "));
        signs.push(format!("the spread is over ±{spread:.0}% for {names}"));
    }
    let advice = "Stop other work, or raise --repeats or --size";
    (!signs.is_empty()).then(|| format!("the host is noisy: {}. {advice}", signs.join(", and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_named_and_a_quiet_host_gets_no_warning() {
        let steady = ("steady", &Series::new(vec![1.0, 1.01, 1.02]));
        let jumpy = ("jumpy", &Series::new(vec![1.0, 2.0, 3.0]));
        assert_eq!(noise([steady].into_iter(), Some(0.05)), None);
        let warning = noise([steady, jumpy].into_iter(), None).unwrap();
        assert!(warning.contains("±10% for jumpy."), "{warning}");
        let warning = noise([steady].into_iter(), Some(0.6)).unwrap();
        assert!(warning.contains("60% of the CPU"), "{warning}");
    }
}
