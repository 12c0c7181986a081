//! The layouts of frameworks, and the files that each must have.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use savecheck_formats::{Problem, Span, dcp};
use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::listing::{Listing, open};
use super::names::{self, pattern};

const MANIFEST: &str = "savecheck-manifest.json";
const TRAINER_STATE: &str = "trainer_state.json";
const TRAINER_ARGUMENTS: &str = "training_args.bin";
const SHARD: &str = r"(.*)-(\d{5})-of-(\d{5,6})\.(safetensors|bin)";
/// In any format, or in the folders of FSDP and DeepSpeed.
const WEIGHTS: &str = r"(.*model|consolidated).*\.(safetensors|bin|h5|msgpack|pt|pth|xml)|.*\.(onnx|gguf)|pytorch_model_fsdp.*|global_step\d+";
const MOST_RANKS: i64 = 1 << 16;

/// The numbers and flags in each torch file.
pub type Settings = BTreeMap<PathBuf, BTreeMap<String, i64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Layout {
    Trainer,
    Dcp,
    Accelerate,
    /// What `save_pretrained` writes.
    Model,
    /// Any other folder with a manifest.
    Store,
}

impl Layout {
    pub fn of(listing: &Listing) -> Option<Self> {
        let has_steps = listing.folders.iter().any(|it| names::is_of_a_step(&names::of(it)));
        let is_named_by_trainer = pattern(r"checkpoint-\d+").is_match(&names::of(&listing.folder));
        let has_state = listing.has_any(r"optimizer\.pt|scheduler\.pt|rng_state.*\.pth");
        let has_trainers_files = listing.has(TRAINER_STATE) || listing.has(TRAINER_ARGUMENTS);
        // A run's own folder has those two files as well, beside the finished model.
        Some(if has_trainers_files && (is_named_by_trainer || has_state) {
            Self::Trainer
        } else if listing.has_any(r"(__\d+)?\.metadata|.*\.distcp") {
            Self::Dcp
        } else if listing.has_any(r"random_states_\d+\.pkl|(optimizer|scheduler)\.bin") {
            Self::Accelerate
        } else if listing.has(MANIFEST) && !has_steps {
            Self::Store
        } else if listing.has_any(&format!(
            r"{SHARD}|.*\.(safetensors|bin)\.index\.json|generation_config\.json"
        )) || listing.has_any(r"(adapter_)?config\.json")
            && (listing.has_any(WEIGHTS) || names_a_model(listing))
        {
            Self::Model
        } else {
            return None;
        })
    }

    /// Whether the folders inside it are parts of it.
    pub fn has_subfolders(self) -> bool {
        self != Self::Model
    }
}

pub fn is_a_manifest(path: &Path) -> bool {
    path.ends_with(MANIFEST)
}

/// Whether `require` reads it, since it has no format by itself.
pub fn is_read_apart(path: &Path) -> bool {
    let name = names::of(path);
    name.ends_with(".distcp") || name.ends_with(".metadata")
}

/// For the names that end in `.bin`, which says nothing by itself.
pub fn is_a_torch_file(name: &str) -> bool {
    static TORCH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(.*pytorch_model|adapter_model|optimizer|scheduler|sampler|training_args).*\.bin")
    });
    TORCH.is_match(name)
}

fn json<T: for<'a> Deserialize<'a>>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(open(path).ok()?)).ok()
}

/// A saved model's configuration names its class. One that was saved alone need not.
fn names_a_model(listing: &Listing) -> bool {
    #[derive(Deserialize)]
    struct Configuration {
        architectures: Vec<String>,
    }
    json(&listing.folder.join("config.json"))
        .is_some_and(|it: Configuration| !it.architectures.is_empty())
}

/// Adds what is wrong with one folder of `own`, apart from its files one by one.
pub fn require(own: &mut Checkpoint, listing: &Listing, settings: &Settings) {
    let (folder, layout) = (&listing.folder, Layout::of(listing));
    let inside = folder.strip_prefix(&own.path).unwrap_or(folder).to_owned();
    let mut missing = missing_shards(listing);
    let mut need = |applies: bool, any: &str, usual: &str| {
        missing.extend((applies && !listing.has_any(any)).then(|| usual.to_owned()));
    };
    let is_a_model = matches!(layout, Some(Layout::Trainer | Layout::Accelerate | Layout::Model));
    let is_sharded = listing.has_any(r".*\.index\.json");
    let is_an_adapter = listing.has_any(r"adapter_(model\..*|config\.json)");
    let weights = if is_an_adapter { "adapter_model.safetensors" } else { "model.safetensors" };
    need(is_a_model && !is_sharded, WEIGHTS, weights);
    need(is_a_model && is_an_adapter, r"adapter_config\.json", "adapter_config.json");
    need(listing.has("generation_config.json") && !is_an_adapter, r"config\.json", "config.json");
    match layout {
        Some(Layout::Trainer) => {
            let arguments = settings.get(&folder.join(TRAINER_ARGUMENTS));
            let setting = |key: &str| arguments.and_then(|it| it.get(key)).copied();
            let has_state = setting("save_only_model").is_none_or(|flag| flag == 0)
                && (arguments.is_some()
                    || listing.has_any(r".*optimizer.*|scheduler\.pt|rng_state.*"));
            need(true, r"trainer_state\.json", TRAINER_STATE);
            need(
                !listing.has_any(r"pytorch_model_fsdp.*|global_step\d+"),
                r"training_args\.bin",
                TRAINER_ARGUMENTS,
            );
            need(has_state, r".*optimizer.*|global_step\d+", "optimizer.pt");
            need(has_state, r"scheduler\.pt|global_step\d+", "scheduler.pt");
            match setting("distributed_state.num_processes") {
                Some(ranks @ 2..=MOST_RANKS) if has_state => {
                    let names = (0..ranks).map(|rank| format!("rng_state_{rank}.pth"));
                    missing.extend(names.filter(|name| !listing.has(name)));
                }
                _ => need(has_state, r"rng_state.*", "rng_state.pth"),
            }
        }
        Some(Layout::Accelerate) => {
            need(true, r"random_states_0\.pkl", "random_states_0.pkl");
            need(listing.has("scheduler.bin"), r"optimizer.*", "optimizer.bin");
            own.caveat = Some(
                "accelerate does not list what it saves, so a missing optimizer or scheduler need not show",
            );
        }
        Some(Layout::Dcp) => require_pieces(own, listing),
        _ if inside == Path::new("") => {
            own.caveat = own.caveat.or(layout.is_none().then_some(
                "a plain folder does not list its files, so a missing one need not show",
            ));
        }
        _ => {}
    }
    missing.iter().for_each(|name| own.lacks(inside.join(name)));
}

/// By the index, and by the numbers in the names of the shards that are there.
fn missing_shards(listing: &Listing) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let indexes = listing.matching(&pattern(r".*\.index(\.\w+)?\.json"));
    let read = indexes.iter().filter_map(|name| json::<Index>(&listing.folder.join(name)));
    let mut needed = BTreeSet::from_iter(read.flat_map(|index| index.weight_map.into_values()));
    let shard = pattern(SHARD);
    // Shards that an index leaves out are of an earlier save, and no loader reads them.
    for name in listing.matching(&shard).iter().filter(|_| indexes.is_empty()) {
        let Some((_, [stem, _, all, suffix])) = shard.captures(name).map(|it| it.extract()) else {
            continue;
        };
        let numbers = 1..=all.parse().unwrap_or(0u32);
        needed.extend(numbers.map(|number| format!("{stem}-{number:05}-of-{all}.{suffix}")));
        needed.insert(format!("{stem}.{suffix}.index.json"));
    }
    needed.retain(|name| listing.folder.join(name).symlink_metadata().is_err());
    needed
}

/// Each piece that the metadata lists is a torch file, unless an extension has transformed it.
fn require_pieces(own: &mut Checkpoint, listing: &Listing) {
    let lists = listing.matching(&pattern(r"(__\d+)?\.metadata"));
    if lists.is_empty() {
        own.enter(&listing.folder.join(".metadata"), Err(Problem::Damaged("missing".into())));
    }
    for list in lists.iter().map(|name| listing.folder.join(name)) {
        let pieces = open(&list).and_then(|file| dcp::pieces(&file));
        let pieces = pieces.map_err(|problem| own.enter(&list, Err(problem))).unwrap_or_default();
        for (name, pieces) in pieces {
            let path = listing.folder.join(name);
            let checked = open(&path).and_then(|file| check_pieces(&file, &pieces));
            own.enter(&path, checked);
        }
    }
}

fn check_pieces(
    file: &Span,
    pieces: &[(u64, u64)],
) -> Result<Option<savecheck_formats::Checked>, Problem> {
    let end = pieces.iter().map(|(at, len)| at.saturating_add(*len)).max().unwrap_or(0);
    if file.size() < end {
        let size = file.size();
        return Err(Problem::Damaged(format!(
            "cut short ({size} bytes, and `.metadata` says {end})"
        )));
    }
    let check = |(at, len): &(u64, u64)| {
        savecheck_formats::check(&file.part(*at, *len)?, "piece.pt".as_ref())
    };
    let checked = pieces.iter().map(check).collect::<Result<Vec<_>, _>>()?;
    match checked.iter().flatten().count() {
        known if known > 0 && known < checked.len() => {
            Err(Problem::Damaged("changed (a piece of it is no torch file)".into()))
        }
        _ => Ok(checked
            .into_iter()
            .next()
            .flatten()
            .map(|first| savecheck_formats::Checked { settings: BTreeMap::new(), ..first })),
    }
}
