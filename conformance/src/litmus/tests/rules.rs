use crate::litmus::calls::*;
use crate::litmus::{Call, Listing, WriteMode};
use savecheck_harness::crash::Model::{Btrfs, Ext4, Nfs, Posix, Xfs};
use savecheck_harness::crash::{Crash, Model, Moment, Tear, Units, applied, settled};

use super::{MODELS, after_return, planned, reaching, trace};

#[test]
fn a_length_without_any_data_takes_ext4() {
    let save = [create("tmp"), write("tmp", 0, 14_000, b'N'), close("tmp"), rename("tmp", "file")];
    assert_eq!(reaching(&save, "{file=Z14000}"), [Posix, Ext4]);
    assert_eq!(reaching(&save, "{file=N4096+Z9904}"), [Posix, Ext4, Btrfs]);
    assert_eq!(reaching(&save, "{file=Z4096+N9904}"), MODELS);
    assert_eq!(reaching(&save, "{file=empty}"), [Posix, Xfs, Btrfs, Nfs]);
}

#[test]
fn a_page_tears_only_where_it_is_written_in_place() {
    assert_eq!(reaching(&[write("file", 0, 1024, b'N')], "{file=N512+O9488}"), [Posix, Ext4, Xfs]);
}

#[test]
fn a_run_can_end_between_two_calls_though_its_rename_is_stored() {
    let save = [
        create("tmp"),
        write("tmp", 0, 100, b'M'),
        write("tmp", 100, 100, b'N'),
        rename("tmp", "next"),
    ];
    assert_eq!(reaching(&save, "{file=O10000 next=M100}"), MODELS);
}

#[test]
fn data_written_after_a_lost_truncation_does_not_reach_the_old_blocks() {
    let save = [truncate("file", 0), write("file", 0, 100, b'N')];
    assert_eq!(reaching(&save, "{file=N100+Z412+O9488}"), [Posix]);
}

#[test]
fn a_truncation_can_land_in_part() {
    assert_eq!(reaching(&[truncate("file", 9000)], "{file=O9000+Z1000}"), [Posix, Ext4, Xfs]);
    let regrow = [truncate("file", 9000), truncate("file", 11_000)];
    assert_eq!(reaching(&regrow, "{file=O10000+Z1000}"), [Posix, Xfs, Btrfs]);
    assert_eq!(reaching(&[&regrow[..], &[fsync("file")]].concat(), "{file=O10000+Z1000}"), []);
}

#[test]
fn syncing_a_truncation_does_not_zero_its_tail_on_btrfs() {
    let save = [truncate("file", 9000), fsync("file"), truncate("file", 11_000)];
    assert_eq!(reaching(&save, "{file=O10000+Z1000}"), [Posix, Btrfs]);
}

#[test]
fn replacing_an_unsynced_name_twice_never_leaves_it_missing() {
    let point = [create("tmp"), rename("tmp", "latest")];
    let trace = trace(&[&point[..], &[fsync("")], &point, &[fsync("file")]].concat());
    for model in MODELS {
        assert!(
            after_return(&trace, model).iter().all(|state| state.contains("latest")),
            "{model}"
        );
    }
}

#[test]
fn a_sync_commits_the_journal_only_as_far_as_its_file_needs() {
    let (append, overwrite) = (write("file", 10_000, 1, b'N'), write("file", 0, 1, b'N'));
    let unordered = reaching(&[mkdir("d"), append.clone(), fsync("file")], "{file=O10000+N1}");
    assert_eq!(unordered, [Posix, Btrfs]);
    let local = [Posix, Ext4, Xfs, Btrfs];
    assert_eq!(reaching(&[append, mkdir("d"), fsync("file")], "{file=O10000+N1}"), local);
    assert_eq!(reaching(&[mkdir("d"), overwrite, fdatasync("file")], "{file=N1+O9999}"), local);
}

#[test]
fn fdatasync_leaves_a_rename_to_chance_on_ext4() {
    let save = |sync| [rename("file", "next"), sync];
    assert_eq!(reaching(&save(fdatasync("next")), "{file=O10000}"), [Posix, Ext4]);
    assert_eq!(reaching(&save(fsync("next")), "{file=O10000}"), [Posix]);
}

#[test]
fn syncing_the_wrong_folder_is_enough_only_on_ext4() {
    let save = [mkdir("d"), Call::Syncfs, rename("file", "next"), fsync("d")];
    assert_eq!(reaching(&save, "{d/ file=O10000}"), [Posix, Xfs, Btrfs]);
}

#[test]
fn a_moved_file_can_keep_its_old_name_until_that_folder_is_synced() {
    let save = [mkdir("d"), Call::Syncfs, rename("file", "d/file"), fsync("d")];
    let both = "{d/ d/file->file file=O10000}";
    assert_eq!(reaching(&save, both), [Posix, Btrfs]);
    assert_eq!(reaching(&[&save[..], &[fsync("")]].concat(), both), []);
}

#[test]
fn a_logged_file_can_lose_its_name_to_a_rename_that_is_lost() {
    let backup = Call::Link("file".into(), "old".into());
    let replace = [create("tmp"), Call::Syncfs, backup, rename("tmp", "file")];
    let save = |syncs: &[Call]| [&replace, syncs].concat();
    let missing = "{old=O10000 tmp=empty}";
    assert_eq!(reaching(&save(&[fsync("old")]), missing), [Posix, Btrfs]);
    assert_eq!(reaching(&save(&[fsync("file"), fsync("old")]), missing), []);
}

#[test]
fn replacing_a_synced_file_with_another_never_leaves_the_name_missing() {
    let replace = [create("tmp"), fsync("tmp"), rename("tmp", "file")];
    let trace = trace(&[&replace[..], &replace, &[create("log"), fsync("log")]].concat());
    for model in MODELS {
        let states = planned(&trace, model, |_| true);
        assert!(states.iter().all(|state| state.contains("file=")), "{model}: {states:?}");
    }
}

#[test]
fn no_loss_of_renames_makes_a_stored_file_vanish() {
    let trace =
        trace(&[rename("file", "a"), rename("a", "b"), create("a"), create("file"), fsync("a")]);
    for model in MODELS {
        let states = planned(&trace, model, |_| true);
        assert!(states.iter().all(|state| state.contains("O10000")), "{model}: {states:?}");
    }
}

#[test]
fn a_synchronous_write_stores_itself_and_no_earlier_write() {
    for mode in [WriteMode::Sync, WriteMode::DataSync] {
        let trace =
            trace(&[write("file", 0, 1, b'M'), write_as(mode, "file", 10_000, 130_000, b'N')]);
        for model in MODELS {
            let expected = ["{file=M1+O9999+N130000}", "{file=O10000+N130000}"];
            assert_eq!(after_return(&trace, model), expected, "{model}");
        }
    }
}

#[test]
fn syncfs_stores_everything_before_it() {
    let trace =
        trace(&[mkdir("d"), create("d/a"), write("d/a", 0, 9, b'N'), remove("file"), Call::Syncfs]);
    for model in MODELS {
        assert_eq!(after_return(&trace, model), ["{d/ d/a=N9}"], "{model}");
    }
}

#[test]
fn doomed_writes_are_read_but_never_stored() {
    let mut trace = trace(&[write("file", 8192, 5000, b'N'), fsync("file"), close("file")]);
    trace.events[0].doomed = true;
    assert_eq!(Listing::of(&applied(&trace, Moment::End)).to_string(), "{file=O8192+N5000}");
    for model in MODELS {
        let grows = matches!(model, Posix | Ext4);
        let expected = if grows { "{file=O10000+Z3192}" } else { "{file=O10000}" };
        assert_eq!(Listing::of(&settled(&trace, model)).to_string(), expected, "{model}");
        assert!(
            planned(&trace, model, |_| true).iter().all(|state| !state.contains('N')),
            "{model}"
        );
    }
}

#[test]
fn writing_doomed_bytes_again_stores_them() {
    let append = write("file", 10_000, 5000, b'N');
    let mut trace = trace(&[append.clone(), append, fsync("file")]);
    trace.events[0].doomed = true;
    for model in MODELS {
        assert_eq!(after_return(&trace, model), ["{file=O10000+N5000}"], "{model}");
    }
}

#[test]
fn nfs_loses_only_data_and_a_close_does_not_save_that() {
    let save = [create("a"), write("a", 0, 9, b'N'), close("a")];
    assert_eq!(after_return(&trace(&save), Nfs), ["{a=N9 file=O10000}", "{a=empty file=O10000}"]);
}

#[test]
fn a_bucket_gets_a_file_whole_or_not_at_all() {
    let save = [
        truncate("file", 0),
        write("file", 0, 9, b'N'),
        create("a"),
        write("a", 0, 9, b'N'),
        close("a"),
    ];
    for model in [Model::MountpointS3, Model::Gcsfuse] {
        assert_eq!(after_return(&trace(&save), model), ["{a=N9 file=O10000}"]);
    }
}

#[test]
fn a_folders_sync_can_log_a_new_length_over_old_bytes() {
    let save =
        [truncate("file", 0), write("file", 0, 238, b'N'), rename("file", "next"), fsync("")];
    assert_eq!(reaching(&save, "{next=O238}"), [Posix, Btrfs]);
    assert_eq!(reaching(&save[..3], "{next=O238}"), []);
}

#[test]
fn a_crash_from_before_a_fix_cannot_undo_a_sync() {
    let trace = trace(&[write("file", 10_000, 5000, b'N'), fsync("file")]);
    for model in MODELS {
        let units = Units::new(&trace, model);
        let tear = Tear { size: 12_288, ..Tear::of(&units.all[0]) };
        let state =
            |at, lost, torn| Listing::of(&units.state(&Crash { at, lost, torn })).to_string();
        assert_eq!(state(Moment::before(1), vec![], vec![tear.clone()]), "{file=O10000+N2288}");
        assert_eq!(state(Moment::End, vec![0], vec![tear]), "{file=O10000+N5000}");
    }
}
