//! How a workload's environment differs from savecheck's own.
//!
//! savecheck may itself run under a launcher, or inside another savecheck. What those say of a
//! process's place in a job is true of savecheck, and not of the saves that it starts.

use std::ffi::OsStr;

const NAMES: [&str; 22] = [
    "RANK",
    "LOCAL_RANK",
    "GROUP_RANK",
    "ROLE_RANK",
    "NODE_RANK",
    "ROLE_NAME",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_WORLD_SIZE",
    "ROLE_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    "SAVECHECK_ACKS",
    "SAVECHECK_LAST_VERSION",
    "SAVECHECK_THREADS",
    "SAVECHECK_RANK",
    "SAVECHECK_RANKS",
    "SAVECHECK_ROLE",
    "SAVECHECK_TELL_SOURCE",
    "SAVECHECK_VERSION",
];

/// Slurm, torchrun, the MPIs, LSF's jsrun, Horovod, and JAX.
const PREFIXES: [&str; 11] = [
    "SLURM_",
    "TORCHELASTIC_",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_orte_",
    "PMI_",
    "PMIX_",
    "MV2_COMM_WORLD_",
    "JSM_NAMESPACE_",
    "HOROVOD_RANK",
    "HOROVOD_LOCAL_",
    "JAX_COORDINATOR_",
];

/// Set unless the user has. OpenMP's idle threads spin as if they had the cores to themselves, which
/// makes torch runs ten times slower side by side. Their number stays, since it can change a result.
pub const DEFAULTS: [(&str, &str); 1] = [("OMP_WAIT_POLICY", "PASSIVE")];

pub fn is_withheld(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    })
}

/// Whether it may hold the user's own credentials, profile or endpoint.
pub fn leads_to_a_bucket(name: &OsStr) -> bool {
    let prefixes =
        ["AWS_", "S3_ENDPOINT", "S3_ACCESS", "S3_SECRET", "FSSPEC_S3", "BOTO_", "MINIO_"];
    name.to_str().is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}
