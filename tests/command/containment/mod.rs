//! A check touches nothing real: no file, no server, and no secret in what it stores.

mod files;
mod network;
mod random;
mod results;
mod secrets;

use crate::support::containment::*;
use crate::support::hosts::{AS_NOBODY, OPEN_FUSE, lacks_root, on_host};
use crate::support::*;
