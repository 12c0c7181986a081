//! The engine of savecheck. It prints nothing, and its API is internal to the workspace.

pub mod crash;
pub mod disk;
pub mod litmus;
pub mod sample;
