//! The readers on files that are made here, byte by byte. `python/tests` has real libraries' files.

mod samples;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use samples::*;
use savecheck_formats::{Comparison, Problem, Span, check, compare, dcp};

fn span(bytes: impl AsRef<[u8]>) -> Span {
    Span::new(bytes.as_ref().to_vec(), bytes.as_ref().len() as u64)
}

fn compared(own: impl AsRef<[u8]>, right: impl AsRef<[u8]>, name: &str, within: f64) -> Comparison {
    compare(&span(own), &span(right), name.as_ref(), within).unwrap()
}

fn differs(how: &str) -> Comparison {
    Comparison::Differs(how.into())
}

const SAME: Comparison = Comparison::Same { aside: None };

#[test]
fn every_cut_of_a_whole_file_is_damage() {
    for (name, bytes) in all() {
        assert!(matches!(check(&span(&bytes), name.as_ref()), Ok(Some(_))), "{name}");
        for len in 0..bytes.len() {
            let checked = check(&span(&bytes[..len]), name.as_ref());
            assert!(matches!(checked, Err(Problem::Damaged(_))), "{name} at {len}: {checked:?}");
        }
    }
}

#[test]
fn a_changed_byte_in_a_tensor_of_a_torch_file_is_damage() {
    let mut bytes = torch(&[1.5, 2.5, 3.5, 4.5], [2, 1], 7);
    let at = bytes.windows(4).position(|it| it == 3.5f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    assert!(matches!(check(&span(bytes), "a.pt".as_ref()), Err(Problem::Damaged(_))));
}

#[test]
fn a_format_of_a_programs_own_is_not_damage() {
    assert!(matches!(check(&span("a checksum, and then the data"), "a.pt".as_ref()), Ok(None)));
}

#[test]
fn in_a_torch_file_the_tensors_decide_whatever_their_layout() {
    let right = torch(&[1.0, 2.0, 3.0, 4.0], [2, 1], 7);
    assert_eq!(compared(torch(&[1.0, 3.0, 2.0, 4.0], [1, 2], 7), &right, "a", 0.0), SAME);
    assert_eq!(compared(legacy_torch(&[1.0, 2.0, 3.0, 4.0]), &right, "a", 0.0), SAME);
    assert_eq!(
        compared(torch(&[1.0, 2.0, 3.0, 4.0], [1, 2], 7), &right, "a", 0.0),
        differs("`weight` has 2.0 in place of 3.0")
    );
    assert_eq!(
        compared(torch(&[1.0, 2.0, 3.0, 4.0], [2, 1], 8), &right, "a", 0.0),
        Comparison::Same { aside: Some("`step` is 8 in place of 7".into()) }
    );
    let plain = |step: u8| zipped(&[("a/data.pkl", &[0x80, 2, b'K', step, b'.'])]);
    assert_eq!(compared(plain(1), plain(2), "a.pt", 0.0), Comparison::Unknown);
}

#[test]
fn a_tolerance_is_absolute_and_relative_and_only_for_floats() {
    let near = |own: f32, right: f32| compared(npy(&[own]), npy(&[right]), "a", 1e-3) == SAME;
    assert!(near(0.0009, 0.0) && near(1000.9, 1000.0) && near(f32::NAN, -f32::NAN));
    assert!(!near(0.002, 0.0) && !near(1002.0, 1000.0) && !near(1.0, f32::INFINITY));
    assert!(!near(f32::NAN, 0.0));
    assert_eq!(
        compared("10001", "10000", "a.json", 1e-3),
        differs("it is 10001 in place of 10000")
    );
}

#[test]
fn all_of_a_json_file_counts_but_its_order_and_layout() {
    let right = r#"{"a": [1, NaN, -Infinity], "b": {"c": "NaN \" I"}, "d": []}"#;
    let with = |own: &str| compared(own, right, "a.json", 0.0);
    assert_eq!(
        with("\u{feff}{\"d\":[],\r\n\"b\":{\"c\":\"NaN \\\" I\"},\"a\":[1.0,NaN,-Infinity]}"),
        SAME
    );
    assert_eq!(with(&right.replace("[]", "{}")), differs("`d` is {} in place of []"));
    assert_eq!(with(&right.replace("1, NaN", "NaN, 1")), differs("`a[0]` is NaN in place of 1"));
    assert_eq!(
        with(&right.replace("\"b\": {\"c\"", "\"b.c\": {\"c\"")),
        differs("`b.c` is missing")
    );
    assert_eq!(with(&format!("{right}\n3")), differs("`(value 2)` is extra"));
    assert_eq!(with(&right[1..]), Comparison::Unknown);
    let [state, next] = [0, 1].map(|last| format!("{}{last}", u128::MAX));
    assert!(matches!(compared(state, next, "a.json", 0.0), Comparison::Differs(_)));
}

#[test]
fn safetensors_and_npz_are_matched_by_name() {
    let (a, b, c) = (("a", 1.0), ("b", 2.0), ("b", 3.0));
    assert_eq!(compared(safetensors(&[a, b]), safetensors(&[b, a]), "x", 0.0), SAME);
    assert_eq!(
        compared(safetensors(&[a]), safetensors(&[a, b]), "x", 0.0),
        differs("`b` is missing")
    );
    assert_eq!(compared(npz(&[a, b]), npz(&[b, a]), "x", 0.0), SAME);
    assert_eq!(
        compared(npz(&[a, c]), npz(&[b, a]), "x", 0.0),
        differs("`b` has 3.0 in place of 2.0")
    );
}

#[test]
fn a_huge_claim_or_a_deep_nest_gets_an_answer() {
    let deep_pickle = [&[0x80, 2][..], &[b']'; 100_000], &[b'a'; 99_999], b"."].concat();
    // Each list holds the one before it twice.
    let doubling = [&b"\x80\x02]"[..], &b"2\x86".repeat(60), b"."].concat();
    for pickle in [deep_pickle, doubling] {
        let file = zipped(&[("a/data.pkl", &pickle)]);
        assert_eq!(compared(&file, &file, "a.pt", 0.0), Comparison::Unknown);
    }
    let deep = check(&span("[".repeat(100_000)), "a.json".as_ref());
    assert!(matches!(deep, Err(Problem::PastLimit(_))));
    let huge = [
        ("a.safetensors", [&u64::MAX.to_le_bytes()[..], b"{}"].concat()),
        ("a.npy", npy_with(&format!("({0}, {0})", u64::MAX), &[])),
        ("a.npy", npy_with(&"(".repeat(50_000), &[])),
        ("a.pt", zipped(&[("a/data.pkl", &[&b"\x80\x04\x8e"[..], &[0xff; 8]].concat())])),
    ];
    for (name, bytes) in huge {
        assert!(matches!(check(&span(bytes), name.as_ref()), Err(Problem::Damaged(_))), "{name}");
    }
}

fn read_in_every_way(name: &str, bytes: &[u8], whole: &[u8]) {
    assert!(!matches!(check(&span(bytes), name.as_ref()), Err(Problem::Io(_))));
    assert!(!matches!(dcp::pieces(&span(bytes)), Err(Problem::Io(_))));
    assert!(!matches!(compared(bytes, bytes, name, 0.0), Comparison::Differs(_)));
    compared(bytes, whole, name, 0.1);
}

fn mutated(mut bytes: Vec<u8>, edits: &[(usize, u8, u8)]) -> Vec<u8> {
    for &(at, how, byte) in edits {
        let at = at % bytes.len();
        match how {
            0 => bytes[at] = byte,
            1 => bytes[at] = 0xff,
            2 => bytes.insert(at, byte),
            _ => bytes[at] = bytes[usize::from(byte) % bytes.len()],
        }
    }
    bytes
}

proptest! {
    // `PROPTEST_CASES` makes it a longer run.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_edit_of_a_file_upsets_a_reader(edits in prop::collection::vec((0..9999usize, 0..4u8, any::<u8>()), 1..6)) {
        for (name, whole) in all() {
            read_in_every_way(name, &mutated(whole.clone(), &edits), &whole);
        }
        // Behind right checksums, so that the edits reach the pickle.
        let whole = torch(&[0.0; 4], [2, 1], 7);
        let pickle = mutated(pickle([2, 1], 7), &edits);
        read_in_every_way("a.pt", &zipped(&[("a/data.pkl", &pickle), ("a/data/0", &[0; 16])]), &whole);
    }
}
