//! What the quick and the slow tests of races share.

pub const RIVALS: &str = "--faults concurrent --races rivals";

pub const RANK_0_SAVES: &str = "test $RANK != 0 || { data > tmp && mv tmp model; } || exit";

/// Blocks in the kernel, out of the filesystem's sight, until both ranks are there.
pub const PIPE_BARRIER: &str =
    r#"p=$TMPDIR/p; mkfifo $p 2>/dev/null; if [ $RANK = 0 ]; then echo > $p; else read _ < $p; fi"#;
