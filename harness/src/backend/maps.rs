//! Which parts of which files a process has mapped at some addresses, from its `maps` in `/proc`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use crate::disk::PAGE;

/// For each inode below `folder`, the bytes that are mapped, shared, in the pages of `addresses`.
pub fn shared_within(
    maps: &[u8],
    addresses: &Range<u64>,
    folder: &Path,
) -> BTreeMap<u64, Vec<Range<u64>>> {
    let last = addresses.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (maps, folder) = (String::from_utf8_lossy(maps), folder.to_string_lossy());
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mapped = maps.lines().filter(|line| line.contains(&*folder)).filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().take(5).collect();
        let [span, mode, offset, _, inode] = fields[..] else { return None };
        let (start, end) = span.split_once('-')?;
        let (start, offset) = (hex(start)?, hex(offset)?);
        let part = start.max(addresses.start)..hex(end)?.min(last);
        (mode.ends_with('s') && !part.is_empty()).then_some(())?;
        Some((inode.parse().ok()?, part.start - start + offset..part.end - start + offset))
    });
    mapped.for_each(|(inode, range)| found.entry(inode).or_default().push(range));
    found
}
