//! The part of the conformance suite that needs no root, so that `cargo test` can run it.

pub mod litmus;
