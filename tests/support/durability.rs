//! What the quick and the slow tests of durability share.

use crate::support::*;

pub const ALL_SIX: &str = "--require honest,detectable,atomic,durable,verified,recoverable";

pub fn road(name: &str, flags: &str) -> Done {
    Lab::new().python(
        include_str!("workloads/roads.py"),
        &[("ROAD", name)],
        &format!("--depth quick {flags}"),
    )
}
