//! The engine of savecheck.
