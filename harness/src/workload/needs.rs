//! What a workload needs of its cells, beyond a folder under test.

/// The default is for a workload that takes the folder as it finds it.
#[derive(Default)]
pub struct Needs {
    /// Where else it looks for the folder: a path or a URL.
    pub at: Option<String>,
    /// Whether a restart finds the folder at another path.
    pub moves: bool,
    /// Whether a URL cannot stand for the folder.
    pub a_path: bool,
    /// Its words, in which a URL shows that it uses a bucket.
    pub command: String,
    /// Whether its Python imports savecheck's own files, even if it is not forked.
    pub python_site: bool,
    /// Whether a repeat or a restart has another hash seed than the run before it.
    pub other_seeds: bool,
    pub slurm: bool,
}
