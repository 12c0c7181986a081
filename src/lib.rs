//! Checks that a save succeeds or fails detectably.
