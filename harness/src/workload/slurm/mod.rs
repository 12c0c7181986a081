//! What a job finds around it under Slurm: the variables, and stand-ins for the commands.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use super::Runner;
use super::launch::variable;

const FOLDER: &str = "slurm";
const COMMANDS: [(&str, &str); 3] = [
    ("scontrol", include_str!("scontrol")),
    ("squeue", include_str!("squeue")),
    ("srun", include_str!("srun")),
];
/// A requeued job keeps its id.
const JOB_ID: u32 = 424_242;

pub(super) fn unpack_commands(lasting: &Path) -> io::Result<()> {
    if fs::create_dir(lasting.join(FOLDER)).is_err() {
        return Ok(());
    }
    COMMANDS.iter().try_for_each(|(name, script)| {
        let path = lasting.join(FOLDER).join(name);
        fs::write(&path, script)?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o755))
    })
}

impl Runner<'_> {
    /// Those that all tasks of all runs share.
    pub(super) fn slurm_variables(&self) -> Vec<(String, String)> {
        let commands = self.layout().lasting().join(FOLDER);
        let path = format!("{}:{}", commands.display(), std::env::var("PATH").unwrap_or_default());
        let folder = self.scenario.folder.display();
        let mut env = vec![variable("PATH", path), variable("SLURM_SUBMIT_DIR", folder)];
        env.extend(["SLURM_JOB_ID", "SLURM_JOBID"].map(|name| variable(name, JOB_ID)));
        env.extend(
            ["SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURMD_NODENAME"]
                .map(|name| variable(name, "localhost")),
        );
        env.extend(["SLURM_JOB_NAME", "SLURM_JOB_PARTITION"].map(|name| variable(name, "job")));
        env
    }

    /// `rank` is one of `ranks` tasks.
    pub(super) fn slurm_task_variables(&self, rank: usize, ranks: usize) -> Vec<(String, String)> {
        let storage = self.scenario.options.storage();
        let ((node, neighbours), nodes) = (storage.place(0, rank, ranks), storage.nodes.min(ranks));
        let numbers = [
            ("SLURM_PROCID", rank),
            ("SLURM_LOCALID", rank - neighbours.start),
            ("SLURM_NODEID", node),
            ("SLURM_NTASKS", ranks),
            ("SLURM_NPROCS", ranks),
            ("SLURM_NTASKS_PER_NODE", neighbours.len()),
            ("SLURM_NNODES", nodes),
            ("SLURM_JOB_NUM_NODES", nodes),
        ];
        let requeued = (self.restarts > 0).then_some(("SLURM_RESTART_COUNT", self.restarts));
        numbers.into_iter().chain(requeued).map(|(name, number)| variable(name, number)).collect()
    }
}
