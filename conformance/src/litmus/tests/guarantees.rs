use crate::litmus::{planned_states, saves};
use savecheck_harness::crash::Units;

use super::MODELS;

/// Under posix, ext4, xfs, btrfs and nfs: `A` is atomic, `D` durable and `T` detectable.
const EXPECTED: [(&str, &str); 15] = [
    ("O_TRUNC, write", "--- --- --- --- ---"),
    ("overwrite", "--- --- --- --- ---"),
    ("append", "--- --- --- --- ---"),
    ("shorten", "--- --- --- A-T ADT"),
    ("temp, rename", "--- --- --- --- ---"),
    ("temp, rename, fsync folder", "--- --- --- --- ---"),
    ("temp, fsync, rename", "A-T A-T A-T A-T ADT"),
    ("temp, fsync, rename, fsync folder", "ADT ADT ADT ADT ADT"),
    ("temp, fdatasync, rename, fsync folder", "ADT ADT ADT ADT ADT"),
    ("O_SYNC temp, rename, fsync folder", "ADT ADT ADT ADT ADT"),
    ("O_DSYNC temp, rename, fsync folder", "ADT ADT ADT ADT ADT"),
    ("temp, rename to a new name", "--- --- --- --- ---"),
    ("new folder, fsynced file", "--- -D- -D- -D- -D-"),
    ("temp, syncfs, rename, marker", "--T A-T A-T A-T ADT"),
    ("temp, syncfs, rename, fsynced marker", "--T ADT ADT --T ADT"),
];

#[test]
fn each_model_gives_each_save_its_guarantees() {
    assert_eq!(saves().len(), EXPECTED.len());
    for (save, expected) in saves().iter().zip(EXPECTED) {
        let trace = save.trace();
        let cells = MODELS.map(|model| {
            let held = save.judge(&planned_states(&Units::new(&trace, model)));
            let letters = [(held.atomic, 'A'), (held.durable, 'D'), (held.detectable, 'T')];
            String::from_iter(letters.map(|(held, letter)| if held { letter } else { '-' }))
        });
        assert_eq!((save.name, cells.join(" ").as_str()), expected);
    }
}
