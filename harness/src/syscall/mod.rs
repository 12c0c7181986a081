//! Another process's system calls: stopping them with a filter, and reading what they ask for.

mod decode;
mod filter;
mod tracee;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(not(target_arch = "x86_64"))]
pub use decode::decode;
pub use decode::{Alteration, Buffers, EntryLayout, Look, Place, StatLayout, Syscall, TimeUnit};
pub use filter::{ARCHITECTURE, Filter, When};
pub use tracee::{Tracee, field_that_proc_lacks};
#[cfg(target_arch = "x86_64")]
pub use x86_64::decode;
