//! What is known of a workload once it has run without faults.

use std::sync::Arc;

use super::job::Recorded;
use super::oracle::{Loaded, References};
use super::save::Saved;
use super::stage::Stage;
use crate::crash::Model;
use crate::disk::Paths;
use crate::disk::{Change, Disk, Ino, ROOT};
use crate::error::Result;
use crate::explain::TempNames;
use crate::fault::{Family, OpKind, Site};
use crate::fault::{Masking, Needed, Planner, StableWords, commits, inquiry_sites, sites};
use crate::history::{Ack, before_exit};
use crate::scenario::Options;
use crate::workload::{FOLDER, Runner};
use std::collections::{HashMap, HashSet};

pub struct Subject {
    /// The save under test.
    pub stage: Arc<Stage>,
    pub references: References,
    /// The loads before and after the save under test.
    pub loads: [Loaded; 2],
    pub needed: Needed,
    pub temp_names: TempNames,
    pub words: Arc<StableWords>,
    /// The load goes on to save, as a job that resumes does. No save can follow what it leaves.
    pub load_moves_on: bool,
    /// Whether the save behaves differently in fresh processes than in forks.
    pub forks_differ: bool,
    pub nodes: usize,
    /// In a run that saves several checkpoints, the point after each one.
    pub rests: Vec<Rest>,
    /// A job has this in place of `references`.
    pub job: Option<Recorded>,
}

/// Where a save is over and the next has not begun, with the name that a user knows it by.
pub struct Rest {
    pub at: Ack,
    pub name: String,
}

/// The files and links of `disk` that a load like this one opens.
pub fn opened(loaded: &Loaded, disk: &Disk) -> Vec<Ino> {
    loaded.questions.iter().flat_map(|questions| questions.bodies(disk)).collect()
}

impl Subject {
    pub fn new(
        stage: Stage,
        references: References,
        loads: [Loaded; 2],
        temp_names: TempNames,
        words: Arc<StableWords>,
        load_moves_on: bool,
    ) -> Self {
        let mut needed = Needed::nothing(&words);
        for loaded in &loads {
            needed.add(&loaded.trace.base, &opened(loaded, &loaded.trace.base));
        }
        Self {
            stage: Arc::new(stage),
            references,
            loads,
            needed,
            temp_names,
            words,
            load_moves_on,
            forks_differ: false,
            nodes: 1,
            rests: Vec::new(),
            job: None,
        }
    }

    pub fn of_job(runner: Runner, recorded: Recorded) -> Result<Self> {
        let (control, one) = (&recorded.control, &recorded.one_checkpoint);
        let restart =
            |disk| recorded.job.load(runner, true, Family::Kill, disk, None).map(|it| it.0);
        let loads = [restart(&one.trace.base)?, restart(&one.disk)?];
        let masks = recorded.temp_names.masks([&control.trace]);
        let rests = recorded.job.rests(&control.trace).into_iter();
        let mut rests: Vec<_> =
            rests.map(|(at, path)| Rest { at, name: masks.quoted(&path) }).collect();
        // A job that keeps one name for all its checkpoints has them told apart by number.
        if rests.windows(2).any(|pair| pair[0].name == pair[1].name) {
            rests
                .iter_mut()
                .zip(1..)
                .for_each(|(rest, nth)| rest.name = format!("checkpoint {nth} in {}", rest.name));
        }
        let stage = Stage {
            version: 1,
            previous: None,
            earlier: Vec::new(),
            control: control.clone(),
            works_only_locally: false,
        };
        let (names, words) = (recorded.temp_names.clone(), recorded.words.clone());
        let subject = Self::new(stage, References::default(), loads, names, words, true);
        let (needed, nodes) = (recorded.read.clone(), runner.scenario.options.nodes);
        Ok(Self { needed, nodes, rests, job: Some(recorded), ..subject })
    }

    /// The save whose finished checkpoint damage and read errors strike.
    pub fn finished(&self) -> &Arc<Saved> {
        self.job.as_ref().map_or(&self.stage.control, |job| &job.one_checkpoint)
    }

    pub fn planner<'a>(
        &self,
        saved: &'a Saved,
        needed: &Needed,
        model: Model,
        options: &'a Options,
    ) -> Planner<'a> {
        let (trace, run) = (&saved.trace, &saved.conduct.acknowledged);
        let inodes = needed.inodes(trace);
        Planner {
            units: saved.units(model),
            sites: sites(trace, &self.words, Masking::Random),
            inquiries: inquiry_sites(trace, &self.words, Masking::Random),
            nodes: self.nodes,
            commits: commits(trace, &inodes, &before_exit(&run.acks)),
            needed: inodes,
            staged: needed.staged(trace),
            saved: &saved.disk,
            folder: saved.disk.find(FOLDER).unwrap_or(ROOT),
            opened: opened(&self.loads[1], &saved.disk).into_iter().collect(),
            ranks: options.ranks,
            signals: &options.signals,
            routine: if self.job.is_none() { HashSet::new() } else { routine(saved, needed) },
            load_sites: Vec::new(),
        }
    }

    /// Where each rank of a load on several first opens or reads each file of the checkpoint.
    pub fn load_sites(&self) -> Vec<Site> {
        let trace = &self.loads[1].trace;
        let sites = sites(trace, &self.words, Masking::Random).into_iter().zip(&trace.events);
        let sites = sites
            .filter(|(_, event)| trace.base.get(event.op.ino()).is_ok())
            .filter_map(|(site, _)| site);
        sites.filter(|site| matches!(site.kind, OpKind::OpenToRead | OpKind::Read)).collect()
    }
}

/// The files that repeat another's pattern: of those with like names, all but the second, which is
/// the first to have a checkpoint before it.
fn routine(saved: &Saved, needed: &Needed) -> HashSet<Ino> {
    let (mut paths, mut alike) = (Paths::new(&saved.trace.base), HashMap::<_, Vec<_>>::new());
    saved.trace.changes().for_each(|(_, change)| paths.follow(change));
    for (_, change) in
        saved.trace.changes().filter(|(_, change)| matches!(change, Change::Create { .. }))
    {
        let path = paths.of(change.ino());
        // The shards of a checkpoint differ by file name, while checkpoints differ by folder name.
        let own = path
            .file_name()
            .filter(|_| path.parent().is_some_and(|it| needed.class(it).contains('*')));
        alike
            .entry((needed.class(&path), own.map(ToOwned::to_owned)))
            .or_default()
            .push(change.ino());
    }
    let several = alike.into_values().filter(|files| files.len() > 1);
    several.flat_map(|mut files| (files.remove(1), files).1).collect()
}
