//! Small files of each format.

use std::io::{Cursor, Write};

use zip::CompressionMethod;
use zip::write::{SimpleFileOptions, ZipWriter};

pub fn all() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("a.pt", torch(&[1.0, 2.0, 3.0, 4.0], [2, 1], 7)),
        ("a.pth", legacy_torch(&[1.0, 2.0, 3.0, 4.0])),
        ("a.safetensors", safetensors(&[("a", 1.0), ("b", 2.0)])),
        ("a.npy", npy(&[1.0, 2.0])),
        ("a.npz", npz(&[("a", 1.0), ("b", 2.0)])),
        ("a.json", br#"{"loss": [0.5, NaN], "name": "a\"b", "next": null}"#.into()),
    ]
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

/// `{"weight": a 2 by 2 tensor, "step": step}`
pub fn pickle([rows, columns]: [u8; 2], step: u8) -> Vec<u8> {
    let storage = [
        b"(",
        &text("storage")[..],
        b"ctorch\nFloatStorage\n",
        &text("0"),
        &text("cpu"),
        b"K\x04tQ",
    ];
    let tensor = [
        &b"ctorch._utils\n_rebuild_tensor_v2\n("[..],
        &storage.concat(),
        b"K\x00K\x02K\x02\x86",
        &[b'K', rows, b'K', columns],
        b"\x86\x89}tRq\x01",
    ];
    [b"\x80\x02}(", &text("weight")[..], &tensor.concat(), &text("step"), &[b'K', step], b"u."]
        .concat()
}

pub fn torch(values: &[f32], strides: [u8; 2], step: u8) -> Vec<u8> {
    zipped(&[("a/data.pkl", &pickle(strides, step)), ("a/data/0", &floats(values))])
}

pub fn legacy_torch(values: &[f32]) -> Vec<u8> {
    let start =
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.";
    let keys = [b"\x80\x02]", &text("0")[..], b"a."].concat();
    [&start[..], &pickle([2, 1], 7), &keys, &4u64.to_le_bytes(), &floats(values)].concat()
}

pub fn zipped(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        let method = if name.ends_with(".npy") {
            CompressionMethod::Deflated
        } else {
            CompressionMethod::Stored
        };
        zip.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.set_comment("a comment").unwrap();
    zip.finish().unwrap().into_inner()
}

pub fn npy_with(shape: &str, values: &[f32]) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        &floats(values),
    ]
    .concat()
}

pub fn npy(values: &[f32]) -> Vec<u8> {
    npy_with(&format!("({},)", values.len()), values)
}

pub fn npz(arrays: &[(&str, f32)]) -> Vec<u8> {
    let files =
        Vec::from_iter(arrays.iter().map(|(name, value)| (format!("{name}.npy"), npy(&[*value]))));
    zipped(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, &**bytes))))
}

pub fn safetensors(tensors: &[(&str, f32)]) -> Vec<u8> {
    let entry = |(index, (name, _)): (usize, &(&str, f32))| {
        format!(
            r#""{name}":{{"dtype":"F32","shape":[1],"data_offsets":[{},{}]}}"#,
            4 * index,
            4 * index + 4
        )
    };
    let header = format!("{{{}}}", Vec::from_iter(tensors.iter().enumerate().map(entry)).join(","));
    let data = floats(&Vec::from_iter(tensors.iter().map(|it| it.1)));
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat()
}
