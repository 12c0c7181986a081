//! The stored formats of what the engine works with.

pub mod fault;
