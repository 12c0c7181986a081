//! No module imports one that imports it, directly or through others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use syn::visit::{self, Visit};

type Module = Vec<String>;

/// The paths that a file names, outside its tests.
#[derive(Default)]
struct Names(Vec<Module>);

impl Names {
    fn add_tree(&mut self, mut prefix: Module, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.add_tree(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_tree(prefix.clone(), item));
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.0.push([prefix, vec![ident.to_string()]].concat());
            }
            syn::UseTree::Glob(_) => self.0.push(prefix),
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// Each module under `folder`, with the paths that it names from the root of its crate.
fn modules(folder: &Path, parent: &[String], found: &mut BTreeMap<Module, Vec<Module>>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let is_parent = ["mod", "lib", "main"].contains(&stem);
        let own: Module = parent.iter().cloned().chain((!is_parent).then(|| stem.into())).collect();
        if path.is_dir() {
            modules(&path, &own, found);
        } else if path.extension() == Some("rs".as_ref()) {
            let mut names = Names::default();
            names.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            let absolute = names.0.into_iter().filter_map(|name| {
                let ups = name.iter().take_while(|part| *part == "super").count();
                match &*name[0] {
                    "crate" => Some(name[1..].into()),
                    _ => (ups > 0).then(|| [&own[..own.len() - ups], &name[ups..]].concat()),
                }
            });
            found.insert(own.clone(), absolute.collect());
        }
    }
}

/// The modules that reach themselves, among those with the same parent.
fn in_circles(found: &BTreeMap<Module, Vec<Module>>) -> BTreeSet<String> {
    let mut edges = BTreeSet::new();
    for (module, names) in found {
        for name in names {
            let shared = module.iter().zip(name).take_while(|(a, b)| a == b).count();
            if let Some(sides) = module.get(..=shared).zip(name.get(..=shared)) {
                edges.extend(found.contains_key(sides.1).then_some(sides));
            }
        }
    }
    // What is left once every edge at the start or the end of a chain is gone lies on a circle.
    loop {
        let (before, (from, to)): (_, (Vec<_>, Vec<_>)) =
            (edges.len(), edges.iter().copied().unzip());
        edges.retain(|edge| to.contains(&edge.0) && from.contains(&edge.1));
        if edges.len() == before {
            return edges
                .iter()
                .map(|(a, b)| format!("{} -> {}", a.join("::"), b.join("::")))
                .collect();
        }
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    for folder in
        ["src", "harness/src", "safe/src", "bench/src", "conformance/src", "scenarios/src"]
    {
        let mut found = BTreeMap::new();
        modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[], &mut found);
        assert_eq!(in_circles(&found), BTreeSet::new(), "in {folder}");
    }
}

#[test]
fn a_stage_uses_only_those_before_it_and_none_knows_of_jobs() {
    const ORDER: [&str; 5] = ["record", "execute", "search", "triage", "job"];
    let mut found = BTreeMap::new();
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("harness/src"), &[], &mut found);
    let place =
        |path: &Module| ORDER.iter().position(|stage| path.first().is_some_and(|it| it == stage));
    for (module, names) in found.iter().filter(|(module, _)| place(module).is_some()) {
        let later: Vec<_> = names.iter().filter(|name| place(name) > place(module)).collect();
        assert!(later.is_empty(), "{module:?} uses {later:?}");
    }
    assert!(ORDER.iter().all(|stage| found.contains_key(&vec![stage.to_string()])));
}

/// Elsewhere a job is one arm of a `match` that names each kind of workload.
#[test]
fn only_the_jobs_own_files_ask_whether_a_run_is_one() {
    let asking = Command::new("grep")
        .args(["-rlE", r"\.job\(\)|(let|matches!).*Workload::Job", "."])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("harness/src"))
        .output();
    let asking = String::from_utf8(asking.unwrap().stdout).unwrap();
    let is_own = |file: &&str| file.starts_with("./job/") || file.ends_with("/job.rs");
    let (own, others): (Vec<_>, Vec<_>) = asking.lines().partition(is_own);
    assert!(!own.is_empty() && others.is_empty(), "{others:?}");
}

#[test]
fn a_circle_through_a_third_module_is_seen() {
    let path = |text: &str| text.split("::").map(String::from).collect::<Module>();
    let uses = [("a", "c::Item"), ("a::inner", "b::Item"), ("b", "c::f"), ("c", "a::inner::Item")];
    let found = uses.map(|(module, name)| (path(module), vec![path(name)])).into();
    assert!(in_circles(&found).contains("b -> c"));
}
