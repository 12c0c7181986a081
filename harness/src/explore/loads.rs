//! Loads states, running as few processes as will do.
//!
//! A load is run once for each state, and once for each observation: a state that answers all
//! that an earlier load asked as that one's did has its outcome. Loads are run in rounds that do
//! not depend on the number of jobs, so neither does their count.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::limits::Limits;
use super::references::References;
use crate::disk::{Digest, Disk, Hasher};
use crate::error::Result;
use crate::judge::Answer;
use crate::live::Questions;
use crate::sandbox::{Exit, Ran};
use crate::workload::{Difference, Epoch, Role, Runner, clear_tmp, differences, printed};

const ROUND: usize = 64;
/// Each set of questions is put to every later state, so their number is bounded.
const MOST_QUESTION_SETS: usize = 64;

pub struct Loaded {
    pub answer: Answer,
    pub message: String,
    pub differences: Vec<Difference>,
    pub questions: Option<Arc<Questions>>,
    /// Whether it wrote to the disk.
    pub repairs: bool,
}

type Outcomes = HashMap<Digest, Arc<Loaded>>;

#[derive(Default)]
pub struct Cache {
    by_state: Outcomes,
    by_observation: Vec<(Arc<Questions>, Outcomes)>,
}

impl Cache {
    /// The outcome if it is known, or else a key that states likely to share one have in common.
    fn find(&self, disk: &Disk, digest: Digest) -> Result<Arc<Loaded>, Digest> {
        if let Some(loaded) = self.by_state.get(&digest) {
            return Ok(loaded.clone());
        }
        let mut likeness = Hasher::default();
        for (questions, outcomes) in &self.by_observation {
            let answers = questions.answers(disk);
            if let Some(loaded) = outcomes.get(&answers) {
                return Ok(loaded.clone());
            }
            likeness.add(answers);
        }
        Err(if self.by_observation.is_empty() { digest } else { likeness.digest() })
    }

    fn learn(&mut self, disk: &Disk, loaded: &Arc<Loaded>) {
        let Some(questions) = &loaded.questions else { return };
        let known = self.by_observation.iter().position(|(known, _)| known == questions);
        if known.is_none() && self.by_observation.len() < MOST_QUESTION_SETS {
            self.by_observation.push((questions.clone(), HashMap::new()));
        }
        if let Some((_, outcomes)) =
            self.by_observation.iter_mut().find(|(known, _)| known == questions)
        {
            outcomes.insert(questions.answers(disk), loaded.clone());
        }
    }
}

impl References {
    /// Differences are from version `wanted`.
    pub(super) fn interpret(&self, runner: Runner, wanted: u64, exit: &Exit) -> Loaded {
        let answer = self.answer(exit);
        let mut loaded = Loaded {
            answer,
            message: String::new(),
            differences: Vec::new(),
            questions: None,
            repairs: false,
        };
        match answer {
            Answer::Version(_) => {}
            Answer::Refusal { .. } | Answer::Hung => loaded.message = runner.complaint(exit),
            Answer::Nothing if runner.is_python() => {
                loaded.message = "returned what it does before any save".into()
            }
            Answer::Other if runner.is_python() => {
                let references: Vec<_> =
                    self.versions.iter().map(|version| &version.head[..]).collect();
                loaded.differences = differences(&exit.answer.head, &references, wanted);
                let listed: Vec<_> = loaded
                    .differences
                    .iter()
                    .take(4)
                    .map(|difference| format!("{} is {}", difference.key, difference.how))
                    .collect();
                loaded.message = listed.join(", ")
                    + if loaded.differences.len() > listed.len() { ", and more" } else { "" };
            }
            Answer::Nothing | Answer::Other => loaded.message = printed(exit, &runner.layout()),
        }
        loaded
    }

    /// With the disk as the load left it.
    pub(super) fn loaded(&self, runner: Runner, wanted: u64, ran: Ran) -> (Loaded, Disk) {
        let questions = ran.state.observer.map(|observer| Arc::new(observer.into_questions()));
        let repairs = ran.state.trace.changes().next().is_some();
        let mut after = ran.state.disk;
        clear_tmp(&mut after);
        (Loaded { questions, repairs, ..self.interpret(runner, wanted, &ran.exits[0]) }, after)
    }
}

impl Session<'_> {
    /// Really runs the load. Also returns the disk as it left it.
    pub(super) fn load(&self, runner: Runner, disk: &Disk) -> Result<(Arc<Loaded>, Disk)> {
        self.loads.fetch_add(1, Relaxed);
        let (loaded, after) = self.references.loaded(
            runner,
            self.stage.version,
            runner.run(disk, &[Role::Load], None, Epoch::Load)?,
        );
        Ok((Arc::new(loaded), after))
    }

    pub(super) fn remember(
        &self,
        cache: &mut Cache,
        disk: &Disk,
        digest: Digest,
        loaded: &Arc<Loaded>,
    ) {
        if self.execution.prune {
            cache.learn(disk, loaded);
        }
        cache.by_state.insert(digest, loaded.clone());
    }

    /// The load of each disk, given with its digest. `None` where `limits` cut the work short.
    pub(super) fn load_all(
        &self,
        disks: &[(&Disk, Digest)],
        limits: &Limits,
    ) -> Result<Vec<Option<Arc<Loaded>>>> {
        let mut cache = self.cache.lock();
        let mut results = vec![None; disks.len()];
        loop {
            let (mut round, mut likenesses) = (Vec::new(), HashSet::new());
            for (index, (disk, digest)) in disks.iter().enumerate() {
                if results[index].is_none() && round.len() < ROUND {
                    match cache.find(disk, *digest) {
                        Ok(loaded) => results[index] = Some(loaded),
                        Err(likeness) => round.extend(likenesses.insert(likeness).then_some(index)),
                    }
                }
            }
            let hangs = |loaded: &Arc<Loaded>| loaded.answer == Answer::Hung;
            let loaded = limits.map(self.runner.pool, &round, hangs, |&index| {
                Ok(self.load(self.runner, disks[index].0)?.0)
            })?;
            if loaded.is_empty() {
                return Ok(results);
            }
            for (index, loaded) in round.into_iter().zip(loaded) {
                let (disk, digest) = disks[index];
                self.remember(&mut cache, disk, digest, &loaded);
                results[index] = Some(loaded);
            }
        }
    }
}
