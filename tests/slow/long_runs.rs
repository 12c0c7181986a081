//! Several saves in a row, loads on several ranks, signals, stalls and threads.

use crate::support::long_runs::*;
use crate::support::*;

#[test]
fn a_command_acknowledges_on_a_descriptor_and_a_later_save_hides_no_error() {
    let row = |each: &str, acks: &str| {
        format!(
            "for SAVECHECK_VERSION in $(seq $SAVECHECK_VERSION ${{SAVECHECK_LAST_VERSION:-$SAVECHECK_VERSION}}); do {each}; {acks}; done"
        )
    };
    let ack = r#"[ -z "$SAVECHECK_ACKS" ] || echo $SAVECHECK_VERSION >&$SAVECHECK_ACKS"#;
    let flags = "--saves 3 --depth quick --faults error";
    // Only the first save of a row drops an error, and the second replaces what it has left.
    let careless = r#"data > next || [ "$SAVECHECK_ACKS$SAVECHECK_VERSION" = 52 ] || exit; mv next model || exit"#;
    run(&row(careless, ack), CAT, flags).exits(1).finding("honest/error");
    let flags = "--saves 3 --depth quick --faults kill,power,concurrent --races reader --require atomic,durable";
    run(&row(&format!("{FSYNC_RENAME_FSYNC} || exit"), ack), CAT, flags).exits(0);
    run(&row(RENAME, "true"), CAT, flags).exits(2).says("acknowledges no version");
    run(&row(RENAME, "echo done >&${SAVECHECK_ACKS:-2}"), CAT, flags).exits(2).says("wrote `done`");
}

#[test]
fn a_signal_reaches_cleanup_code_that_a_kill_does_not() {
    if lacks_python() {
        return;
    }
    let source = "
def save(state, dir):
    try:
        with open(dir / 'next', 'wb', buffering=0) as file:
            file.write(state[:9])
            file.write(state[9:])
    except KeyboardInterrupt:
        if FIXED: raise SystemExit(0)
    os.rename(dir / 'next', dir / 'model')";
    for backend in backends() {
        let [flawed, fixed] =
            flawed_and_fixed(source, &format!("--faults kill,signal --backend {backend}"));
        let flawed = flawed.exits(1).holds("atomic/kill").says("SIGINT");
        assert_eq!(flawed.finding("atomic/signal")["cause"], "published-on-interrupt");
        fixed.exits(0).holds("atomic/signal");
    }
}

#[test]
fn a_stall_lets_the_next_step_overtake_a_background_writer() {
    if lacks_python() {
        return;
    }
    let source = "
def save(state, dir):
    weights = bytearray(state)
    def write(buffer):
        (dir / 'next').write_bytes(buffer)
        (dir / 'next').rename(dir / 'model')
    writer = threading.Thread(target=write, args=[bytes(weights) if FIXED else weights])
    writer.start()
    writer.join(0.5)
    weights[0] = 0
    writer.join()";
    for backend in backends() {
        let [flawed, fixed] =
            flawed_and_fixed(source, &format!("--faults stall --max-trials 3 --backend {backend}"));
        assert_eq!(flawed.exits(1).finding("honest/stall")["cause"], "live-buffers");
        fixed.exits(0).holds("honest/stall");
    }
}
