//! What the name of a file or a folder says about it.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

pub fn pattern(text: &str) -> Regex {
    Regex::new(&format!("^(?:{text})$")).expect("the pattern is valid")
}

pub fn of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Such as `checkpoint-500`, `global_step20` or `1200`.
pub fn is_of_a_step(name: &str) -> bool {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)\d+|(.*[^a-z])?(checkpoint|ckpt|step|epoch|iter|iteration)s?[-_=]?\d+.*")
    });
    STEP.is_match(name)
}

pub fn is_temporary(name: &str) -> bool {
    static TEMPORARY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)\.savecheck-.*|_savecheck|\.?tmp.*|(.*[-_.])?(tmp|temp)([-_.].*)?|.*\.(part|partial|incomplete)",
        )
    });
    // `temp_0.7.pt` is more likely to be about a temperature.
    TEMPORARY.is_match(name) && (!has_a_known_suffix(name) || name.contains("tmp"))
}

/// Such as `model.pt.000`, the first of which is shorter than its header says.
pub fn is_a_piece(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(whole, _)| has_a_known_suffix(whole)) && {
        static NUMBERED: LazyLock<Regex> =
            LazyLock::new(|| pattern(r".*\.(part[-_]?)?(\d+|a[a-z])"));
        NUMBERED.is_match(name)
    }
}

pub fn has_a_known_suffix(name: &str) -> bool {
    const SUFFIXES: [&str; 9] =
        ["pt", "pth", "ckpt", "bin", "safetensors", "npy", "npz", "json", "distcp"];
    name.rsplit_once('.').is_some_and(|(_, suffix)| SUFFIXES.contains(&suffix))
}

/// The number after `step`, or else all the numbers.
pub fn numbers(name: &str) -> Vec<u64> {
    let after_step =
        name.split_once("step").map(|it| it.1.trim_start_matches(['-', '_', '=', 's']));
    let after_step = after_step.filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
    let numbers = after_step.unwrap_or(name).split(|it: char| !it.is_ascii_digit());
    let most = if after_step.is_some() { 1 } else { usize::MAX };
    numbers.filter_map(|digits| digits.parse().ok()).take(most).collect()
}

/// Equal for the members of a series.
pub fn without_numbers(name: &str) -> String {
    name.replace(|it: char| it.is_ascii_digit(), "")
}
