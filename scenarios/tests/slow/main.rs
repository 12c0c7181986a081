//! The tests of the catalogue that `cargo test` leaves out: `cargo test --test slow`.
//! Those named `at_length_*` take minutes each.

mod first_save;
mod hang;
mod matrix;
#[path = "../support/mod.rs"]
mod support;
