//! What a process said, cut to size and the same from run to run.

use nix::sys::signal::Signal;

use crate::sandbox::{Exit, Layout, Termination};
use crate::secrets;
use crate::text::visible;

const LONGEST: usize = 4000;
const LONGEST_HEADLINE: usize = 300;

/// The end of its error output, or else of its other output, and how it ended if that is not plain.
pub fn complaint(exit: &Exit, layout: &Layout) -> String {
    let [log, answer] = [&exit.log, &exit.answer].map(|output| without_progress_bars(&output.tail));
    let text = tidy(if log.trim_ascii().is_empty() { &answer } else { &log }.trim_ascii(), layout);
    // Cut after tidying, where lengths no longer depend on the scratch folder's name.
    let start =
        (text.len().saturating_sub(LONGEST)..).find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let text = if start > 0 { format!("...{}", &text[start..]) } else { text };
    let ending = match exit.status {
        Termination::Signal(number) => format!(
            "(ended by {})",
            Signal::try_from(number)
                .map_or(format!("signal {number}"), |signal| signal.to_string())
        ),
        Termination::Hung => "(stopped at the timeout)".into(),
        Termination::Code(code @ 1..) if text.is_empty() => {
            format!("(exit status {code}, and no message)")
        }
        _ => return text,
    };
    format!("{text}\n{ending}").trim_start().into()
}

/// A bar is drawn again and again after a carriage return, and ends with its pace in brackets.
fn without_progress_bars(output: &[u8]) -> Vec<u8> {
    const PACES: [&[u8]; 4] = [b"it/s", b"s/it", b"B/s", b"%|"];
    let after_bar = |drawn: &[u8]| {
        let pace =
            PACES.iter().filter_map(|pace| drawn.windows(pace.len()).rposition(|it| it == *pace));
        let end = pace
            .max()
            .and_then(|at| Some(at + drawn[at..].iter().position(|byte| *byte == b']')? + 1));
        end.filter(|_| drawn.contains(&b'['))
    };
    let line = |line: &[u8]| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let parts: Vec<_> = line.split(|byte| *byte == b'\r').collect();
        if !parts.iter().any(|part| after_bar(part).is_some()) {
            return Some(line.to_vec());
        }
        let rests = parts.iter().map(|part| part[after_bar(part).unwrap_or(0)..].trim_ascii());
        let rests = rests.map(|rest| rest.strip_prefix(b"\x1b[A").unwrap_or(rest));
        Some(Vec::from_iter(rests).concat()).filter(|rest| !rest.is_empty())
    };
    Vec::from_iter(output.split(|byte| *byte == b'\n').filter_map(line)).join(&b'\n')
}

/// The start of its answer, after `verb`.
pub fn answered(verb: &str, exit: &Exit, layout: &Layout) -> String {
    let head = &exit.answer.head;
    match shortened(
        &tidy(head[..head.len().min(LONGEST)].trim_ascii_end(), layout).replace('\n', "\\n"),
        80,
    ) {
        text if text.is_empty() => format!("{verb} nothing"),
        text => format!("{verb} {text}"),
    }
}

/// The one line of a message that most likely names the trouble.
pub fn headline(message: &str) -> String {
    let names_error = |line: &&str| {
        let label = line.trim_start_matches("[rank").split(": ").take(2).collect::<String>();
        line.trim_start().starts_with("what():")
            || !line.starts_with([' ', '\\'])
                && !line.starts_with("frame #")
                && ["Error", "Exception:", "error"].iter().any(|word| label.contains(word))
    };
    // What Python reports as it shuts down, after the error that has ended it.
    let before_exit = message.lines().take_while(|line| !line.starts_with("Exception ignored "));
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let error = before_exit.filter(names_error).last().or_else(|| lines.clone().rfind(names_error));
    shortened(error.or(lines.next_back()).unwrap_or_default().trim(), LONGEST_HEADLINE)
}

fn shortened(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn tidy(bytes: &[u8], layout: &Layout) -> String {
    let mut text = secrets::mask(&visible(bytes, true).replace("\\r\n", "\n"));
    let places = [
        (layout.disk().join(super::FOLDER), "$SAVECHECK_DIR"),
        (layout.disk().join(super::TMP), "$TMPDIR"),
        (layout.tmp(), "$TMPDIR"),
        (layout.0.clone(), "$SAVECHECK_DIR/../.."),
    ];
    for (path, name) in places {
        text = text.replace(&*path.to_string_lossy(), name);
    }
    let text = blank_after(&text, "$TMPDIR/", 1, |character| {
        character.is_alphanumeric() || "._-".contains(character)
    });
    blank_after(&text, "0x", 9, |character| character.is_ascii_hexdigit())
}

/// Replaces each run of at least `shortest` `varying` characters after `marker`.
fn blank_after(text: &str, marker: &str, shortest: usize, varying: fn(char) -> bool) -> String {
    let mut parts = text.split(marker);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| match part.trim_start_matches(varying) {
        rest if part.len() - rest.len() >= shortest => format!("{done}{marker}...{rest}"),
        _ => format!("{done}{marker}{part}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_bars_are_left_out_and_what_follows_them_is_kept() {
        let said = b"start\n\r  0%|  | 0/8 [00:00<?, ?it/s]\r 25%|# | 2/8 [00:01<00:03, 2it/s]OSError: full\n\r 1/8 [00:01, 3s/it]\n[a]\rb";
        assert_eq!(without_progress_bars(said), b"start\nOSError: full\n[a]\rb");
    }

    #[test]
    fn the_headline_is_the_error_and_not_the_advice_or_the_stack_after_it() {
        let traceback =
            "Traceback:\n  File \"a.py\"\n    raise Error\nOSError: full\n\nSee the manual.";
        assert_eq!(headline(traceback), "OSError: full");
        assert_eq!(
            headline("terminate called\n  what():  unexpected pos\nframe #0: c10::Error::Error"),
            "what():  unexpected pos"
        );
        let at_exit = "Exception ignored in atexit callback: f\nTraceback:\nKeyError: 1";
        assert_eq!(headline(&format!("{traceback}\n{at_exit}")), "OSError: full");
        assert_eq!(headline(&format!("{at_exit}\n{traceback}")), "OSError: full");
        assert_eq!(headline("one\ntwo\n"), "two");
    }
}
