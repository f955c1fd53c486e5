//! Holds the crates to the directions that the architecture page gives their dependencies.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::summary::Problem;
use crate::workspace::{Workspace, cannot, output};

/// Its table of crates gives the order, so the page cannot fall behind the code.
const PAGE: &str = "docs/architecture.md";
/// What is in these folders is not published, and may depend on anything.
const UNPUBLISHED: [&str; 3] = ["examples", "tests", "xtask"];
/// The one crate among the connectors that others build on.
const SHARED_BY_CONNECTORS: &str = "connectors/aws";
const SINGLE_COPIES: [&str; 4] = ["arrow-array", "arrow-schema", "datafusion-common", "object_store"];

/// Crates, and what they must not reach by any path. Ours go by their folders, others by their names, and a `*` at the
/// end stands for anything.
const FORBIDDEN: [(&[&str], &[&str]); 5] = [
    (&["planner/*"], &["connectors/*", "state/store", "state/rocksdb"]),
    (&["connectors/*"], &["planner/*", "datafusion*"]),
    (&["crates/storage", "crates/connector", "crates/log", "crates/formats", "state/*"], &["datafusion*"]),
    (&["executor/driver"], &["planner/*", "datafusion*"]),
    (&["crates/engine", "executor/*"], &["connectors/*"]),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Crate {
    /// Its folder if it is ours, and otherwise its name.
    id: String,
    name: String,
    version: String,
    is_ours: bool,
}

/// What each crate needs in order to build.
#[derive(Clone)]
struct Graph(BTreeMap<Crate, BTreeSet<Crate>>);

impl Graph {
    /// `cargo tree` gives what `cargo metadata` does, and needs no JSON parser.
    fn read(workspace: &Workspace) -> Result<Self, Problem> {
        let tree = "tree --locked --workspace --all-features --edges normal,build --prefix depth --format |{p}";
        let (mut graph, mut path) = (BTreeMap::<Crate, BTreeSet<_>>::new(), Vec::<Crate>::new());
        for line in output(&mut workspace.cargo(tree))?.lines() {
            let Some((depth, package)) = line.split_once('|') else { continue };
            let mut words = package.trim_end_matches(" (*)").splitn(3, ' ');
            let (name, version) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            let place = Path::new(words.next().unwrap_or_default().trim_matches(['(', ')']));
            let folder = place.strip_prefix(&workspace.root).ok().map(|it| it.to_string_lossy().replace('\\', "/"));
            let (is_ours, id) = (folder.is_some(), folder.unwrap_or_else(|| name.to_owned()));
            let found = Crate { id, name: name.to_owned(), version: version.to_owned(), is_ours };
            path.truncate(depth.parse().map_err(|_| Problem::Failed(format!("cargo tree printed {line:?}")))?);
            if let Some(user) = path.last() {
                graph.entry(user.clone()).or_default().insert(found.clone());
            }
            graph.entry(found.clone()).or_default();
            path.push(found);
        }
        Ok(Self(graph))
    }

    fn published(&self) -> impl Iterator<Item = &Crate> {
        self.0.keys().filter(|it| it.is_ours && !UNPUBLISHED.iter().any(|folder| Path::new(&it.id).starts_with(folder)))
    }

    fn reach<'a>(&'a self, from: &Crate) -> BTreeSet<&'a Crate> {
        let (mut reached, mut waiting) = (BTreeSet::new(), Vec::from_iter(&self.0[from]));
        while let Some(next) = waiting.pop() {
            if reached.insert(next) {
                waiting.extend(&self.0[next]);
            }
        }
        reached
    }

    /// Every breach of the rules. `rows` are the folders in the page's order.
    fn faults(&self, rows: &[&str]) -> Vec<String> {
        let row = |member: &Crate| rows.iter().position(|row| member.is_ours && matches(row, &member.id));
        let mut faults = Vec::new();
        for member in self.published() {
            let Some(own) = row(member) else {
                faults.push(format!("{} is not in the table of {PAGE}", member.id));
                continue;
            };
            let is_above = |it: &Crate| {
                row(it).is_some_and(|theirs| theirs < own || (theirs == own && it.id == SHARED_BY_CONNECTORS))
            };
            let below = self.0[member].iter().filter(|it| it.is_ours && !is_above(it));
            faults.extend(below.map(|it| format!("{} depends on {}, which is not above it", member.id, it.id)));
            let is_any = |patterns: &[&str], it: &Crate| patterns.iter().any(|pattern| matches(pattern, &it.id));
            for (_, forbidden) in FORBIDDEN.iter().filter(|(users, _)| is_any(users, member)) {
                let reached = self.reach(member).into_iter().find(|it| is_any(forbidden, it));
                faults.extend(reached.map(|it| format!("{} must build without {}", member.id, it.id)));
            }
        }
        for name in SINGLE_COPIES {
            let copies = self.0.keys().filter(|it| it.id == name).count();
            faults.extend((copies != 1).then(|| format!("there are {copies} versions of {name}")));
        }
        faults
    }

    /// Itself, with `user` depending on `used`, or on a second version of it.
    fn with_edge(&self, user: &str, used: &str, is_second: bool) -> Option<Self> {
        let find = |id: &str| self.0.keys().find(|it| it.id == id).cloned();
        let (mut graph, mut used) = (self.clone(), find(used)?);
        used.version += if is_second { "-second" } else { "" };
        graph.0.entry(used.clone()).or_default();
        graph.0.get_mut(&find(user)?)?.insert(used);
        Some(graph)
    }
}

fn matches(pattern: &str, id: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == id, |start| id.starts_with(start))
}

/// The names of the packages that are published.
pub(crate) fn published(workspace: &Workspace) -> Result<Vec<String>, Problem> {
    Ok(Graph::read(workspace)?.published().map(|it| it.name.clone()).collect())
}

/// Checks the workspace, and then that a breach of each kind of rule would be found.
pub(crate) fn check(workspace: &Workspace) -> Result<(), Problem> {
    let page = workspace.root.join(PAGE);
    let page = fs::read_to_string(&page).map_err(cannot("read", &page))?;
    let table = page.lines().skip_while(|line| !line.starts_with("| Folder")).take_while(|line| line.starts_with('|'));
    let rows = Vec::from_iter(table.filter_map(|line| line.split('`').nth(1)));
    let graph = Graph::read(workspace)?;
    let faults = graph.faults(&rows);
    if !faults.is_empty() {
        return Err(Problem::Failed(faults.join("; ")));
    }
    for (user, used, is_second, expected) in [
        ("crates/storage", "crates/time", false, "crates/storage depends on crates/time, which is not above it"),
        ("connectors/file", "connectors/basic", false, "connectors/file depends on connectors/basic"),
        ("planner/incremental", "state/store", false, "planner/incremental must build without state/store"),
        ("connectors/kafka", "planner/sql", false, "connectors/kafka must build without"),
        ("crates/storage", "datafusion-common", false, "crates/log must build without datafusion"),
        ("crates/engine", "connectors/file", false, "crates/engine must build without connectors/file"),
        ("crates/cli", "arrow-array", true, "there are 2 versions of arrow-array"),
    ] {
        let faults = graph.with_edge(user, used, is_second).map(|broken| broken.faults(&rows)).unwrap_or_default();
        if !faults.iter().any(|fault| fault.starts_with(expected)) {
            return Err(Problem::Failed(format!("a dependency of {user} on {used} would not be found")));
        }
    }
    if graph.faults(&rows[1..]).iter().all(|fault| !fault.contains("is not in the table")) {
        return Err(Problem::Failed(format!("a crate that {PAGE} lacks would not be found")));
    }
    println!("{} crates keep the directions of {PAGE}", graph.published().count());
    Ok(())
}
