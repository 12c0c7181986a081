//! Finds what a real filesystem leaves when the power fails.
//!
//! The filesystem sits on a loop device, and that on a file whose writes are logged (`device`).
//! After a run (`perform`), each prefix of the log is made into an image (`image`), mounted so
//! that the filesystem recovers, and read.

mod device;
mod image;
mod perform;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use savecheck_conformance::litmus::{Call, Listing};
use savecheck_harness::crash::Model;
use savecheck_harness::disk::Disk;

pub use device::Device;
use image::{BlockWrite, Image};
use perform::{FOLDER, Performer};

use crate::run::{Recording, Run};

pub struct Lab {
    filesystem: Model,
    scratch: PathBuf,
    blank: Image,
}

impl Lab {
    /// Moves this process to a mount namespace of its own, where `scratch` is in memory. Every
    /// mount, image and loop device then goes with the process, however that ends.
    pub fn enter(filesystem: Model, scratch: &Path) -> Result<Self> {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS)
            .context("cannot make a mount namespace, which takes root")?;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
        mount(Some("tmpfs"), scratch, Some("tmpfs"), MsFlags::empty(), none)?;
        fs::create_dir(scratch.join("mount"))?;
        let path = scratch.join("image");
        Image::default().write(&path)?;
        let mut format = Command::new(format!("mkfs.{filesystem}"));
        if filesystem == Model::Ext4 {
            // The settings of a disk of ordinary size, where so small a one would get 1 KiB blocks.
            format.args(["-T", "default", "-E", "lazy_itable_init=0,lazy_journal_init=0"]);
        }
        succeed(format.arg("-q").arg(&path))?;
        Ok(Self { filesystem, scratch: scratch.into(), blank: Image::read(&path)? })
    }

    /// Fails if the host lacks FUSE, loop devices or the filesystem.
    pub fn probe(&self) -> Result<()> {
        let device = self.device(0)?;
        let _server = device.start()?;
        self.mounted(&device.path, |_| Ok(()))
    }

    pub fn record(&self, run: Run) -> Result<Recording> {
        let device = self.device(run.data_delay_ms)?;
        let server = device.start()?;
        let (start, ends) = self.mounted(&device.path, |mount| {
            let mut performer = Performer::new(mount, File::open(&device.log)?)?;
            run.setup.iter().try_for_each(|call| performer.call(call))?;
            performer.close_all();
            performer.call(&Call::Syncfs)?;
            let (start, mut ends) = (performer.logged()?, Vec::new());
            for step in &run.steps {
                performer.step(step).with_context(|| format!("{step:?} failed"))?;
                ends.push(performer.logged()?);
            }
            Ok((start, ends))
        })?;
        drop(server);

        let log = fs::read(&device.log)?;
        let last = ends.last().copied().unwrap_or(start);
        let (setup, writes): (Vec<_>, Vec<_>) = BlockWrite::all_in(&log)
            .take_while(|(_, end)| *end <= last)
            .partition(|(_, end)| *end <= start);
        let mut image = self.blank.clone();
        setup.iter().for_each(|(write, _)| image.apply(write.offset, write.bytes));
        let mut cuts = vec![self.recover(&image)?];
        for (write, _) in &writes {
            image.apply(write.offset, write.bytes);
            cuts.push(self.recover(&image).with_context(|| format!("at cut {}", cuts.len()))?);
        }
        let marks = ends.iter().map(|mark| writes.partition_point(|(_, end)| end <= mark));
        Ok(Recording { run, cuts, marks: marks.collect() })
    }

    fn device(&self, data_delay_ms: u64) -> Result<Device> {
        let [image, log, path] = ["image", "log", "device"].map(|name| self.scratch.join(name));
        self.blank.write(&image)?;
        Ok(Device { image, log, path, data_delay_ms })
    }

    fn recover(&self, image: &Image) -> Result<Listing> {
        let path = self.scratch.join("image");
        image.write(&path)?;
        self.mounted(&path, |mount| Ok(Listing::of(&Disk::import(&mount.join(FOLDER))?)))
    }

    /// `mount -o loop` takes a free loop device, and has the kernel free it with the mount.
    fn mounted<T>(&self, image: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let (point, kind) = (self.scratch.join("mount"), self.filesystem.to_string());
        succeed(
            Command::new("mount").args(["-n", "-o", "loop", "-t", &kind]).args([image, &point]),
        )?;
        let outcome = work(&point);
        umount(&point)?;
        outcome
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
