//! Strategies on real crates, each as its manual has it and then with what it lacks.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use savecheck_scenarios::Strategy;
use savecheck_scenarios::single_file::{CHECKSUMMED, FILE, checksum, read, replace};
use tempfile::NamedTempFile;

const TENSOR: &str = "weights";

pub const TEMPFILE_PERSIST: Strategy = Strategy {
    name: "tempfile-persist",
    summary: "NamedTempFile::persist, which syncs nothing, on a checksummed file",
    save: |dir, _, payload| {
        let mut temp = NamedTempFile::new_in(dir)?;
        temp.write_all(&[&checksum(payload), payload].concat())?;
        temp.persist(dir.join(FILE))?;
        Ok(())
    },
    load: CHECKSUMMED.load,
};

pub const ATOMIC_WRITE_FILE: Strategy = Strategy {
    name: "atomic-write-file",
    summary: "AtomicWriteFile::commit",
    save: |dir, _, payload| write_atomically(dir, payload),
    load: read,
};

pub const ATOMIC_WRITE_FILE_CHECKSUMMED: Strategy = Strategy {
    name: "atomic-write-file-checksummed",
    summary: "and a checksum",
    save: |dir, _, payload| write_atomically(dir, &[&checksum(payload), payload].concat()),
    load: CHECKSUMMED.load,
};

pub const ZSTD: Strategy = Strategy {
    name: "zstd",
    summary: "a zstd frame, which has no checksum unless it is asked to",
    save: |dir, _, payload| replace(dir, FILE, &[&compressed(payload, false)?]),
    load: |dir| zstd::decode_all(&read(dir)?[..]),
};

pub const ZSTD_CHECKSUMMED: Strategy = Strategy {
    name: "zstd-checksummed",
    summary: "with the frame's checksum, and one frame only",
    save: |dir, _, payload| replace(dir, FILE, &[&compressed(payload, true)?]),
    // Frames may follow one another, so a file whose bytes come twice would load as both.
    load: |dir| {
        let (stored, mut payload) = (read(dir)?, Vec::new());
        io::copy(&mut zstd::Decoder::new(&stored[..])?.single_frame(), &mut payload)?;
        Ok(payload)
    },
};

pub const SAFETENSORS: Strategy = Strategy {
    name: "safetensors",
    summary: "serialize_to_file, which renames but syncs nothing",
    save: |dir, _, payload| {
        safetensors::serialize_to_file(tensors(payload)?, None, &dir.join(FILE))
            .map_err(io::Error::other)
    },
    load: |dir| weights(&read(dir)?),
};

pub const SAFETENSORS_SEALED: Strategy = Strategy {
    name: "safetensors-sealed",
    summary: "synced, and with a checksum in its metadata",
    save: |dir, _, payload| {
        let stored = safetensors::serialize(tensors(payload)?, Some(seal(payload)));
        replace(dir, FILE, &[&stored.map_err(io::Error::other)?])
    },
    load: |dir| {
        let stored = read(dir)?;
        let (_, header) = SafeTensors::read_metadata(&stored).map_err(io::Error::other)?;
        let payload = weights(&stored)?;
        let is_sealed = *header.metadata() == Some(seal(&payload));
        is_sealed.then_some(payload).ok_or_else(|| io::Error::other("checksum mismatch"))
    },
};

fn write_atomically(dir: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(dir.join(FILE))?;
    file.write_all(bytes)?;
    file.commit()
}

fn compressed(payload: &[u8], with_checksum: bool) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(with_checksum)?;
    encoder.write_all(payload)?;
    encoder.finish()
}

fn tensors(payload: &[u8]) -> io::Result<[(&str, TensorView<'_>); 1]> {
    let view = TensorView::new(Dtype::U8, vec![payload.len()], payload);
    Ok([(TENSOR, view.map_err(io::Error::other)?)])
}

fn weights(stored: &[u8]) -> io::Result<Vec<u8>> {
    let tensor = SafeTensors::deserialize(stored).and_then(|tensors| tensors.tensor(TENSOR));
    Ok(tensor.map_err(io::Error::other)?.data().into())
}

fn seal(payload: &[u8]) -> HashMap<String, String> {
    [("xxh3".into(), format!("{:032x}", u128::from_le_bytes(checksum(payload))))].into()
}
