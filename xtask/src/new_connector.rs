//! Starts a connector as a copy of the example under another name.

use std::fs;
use std::path::Path;

use crate::summary::Problem;
use crate::twin::Twin;
use crate::workspace::{Workspace, cannot, output, run};

const EXAMPLE: &str = "examples/connector";
const EXAMPLE_NAME: &str = "mailbox";
const MAX_NAME: usize = 40;

pub(crate) fn start(workspace: &Workspace, name: &str) -> Result<(), Problem> {
    create(workspace, &workspace.root, name)?;
    println!(
        "Made connectors/{name}, a working connector to turn into yours. docs/writing-a-connector.md explains it.\n\
         Test it with: cargo test --package {}",
        package(name)
    );
    Ok(())
}

fn package(name: &str) -> String {
    format!("rillway-{}", name.replace('_', "-"))
}

/// Writes `connectors/<name>` below `root`, where the workspace's list of members takes it in.
fn create(workspace: &Workspace, root: &Path, name: &str) -> Result<(), Problem> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9'));
    if !name.starts_with(|it: char| it.is_ascii_lowercase()) || !name.split('_').all(is_word) || name.len() > MAX_NAME {
        return Err(Problem::Failed(format!(
            "{name:?} cannot name a connector. Use up to {MAX_NAME} lowercase letters, digits and single underscores, \
             starting with a letter, such as `redis_stream`"
        )));
    }
    let (example, folder) = (workspace.root.join(EXAMPLE), root.join("connectors").join(name));
    let lock = fs::read_to_string(root.join("Cargo.lock")).unwrap_or_default();
    if folder.exists() || lock.contains(&format!("name = \"{}\"", package(name))) {
        return Err(Problem::Failed(format!(
            "connectors/{name} or the crate {} exists. Pick another name",
            package(name)
        )));
    }
    let mut sources = Vec::new();
    for file in ["toml", "md", "rs"].iter().flat_map(|extension| workspace.files(&example, extension)) {
        let relative = file.strip_prefix(&example).expect("it was found there");
        let copy = folder.join(relative.to_string_lossy().replace(EXAMPLE_NAME, name));
        let text = fs::read_to_string(&file).map_err(cannot("read", &file))?;
        fs::create_dir_all(copy.parent().unwrap_or(&folder)).map_err(cannot("make", &folder))?;
        fs::write(&copy, rename(&text, name)).map_err(cannot("write", &copy))?;
        sources.extend(copy.extension().is_some_and(|it| it == "rs").then_some(copy));
    }
    // The new name changes the length of lines and the order of imports. Without rustfmt, the code is no less right.
    let _ = output(workspace.command("rustfmt").args(["--edition", "2024"]).args(sources));
    Ok(())
}

fn rename(text: &str, name: &str) -> String {
    let camel = |name: &str| String::from_iter(name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]));
    // Split first, so that a name which holds the example's is not replaced again.
    let rest = |piece: &str| piece.replace(EXAMPLE_NAME, name).replace(&camel(EXAMPLE_NAME), &camel(name));
    Vec::from_iter(text.split(&package(EXAMPLE_NAME)).map(rest)).join(&package(name))
}

/// Makes a connector and runs its tests, which include the kit.
pub(crate) fn check(workspace: &Workspace) -> Result<(), Problem> {
    const NAME: &str = "brand_new";
    let twin = Twin::new(workspace, "new-connector")?;
    for refused in ["", "Upper", "9lives", "a__b", "../outside", "file", "driver"] {
        if create(workspace, &twin.root, refused).is_ok() {
            return Err(Problem::Failed(format!("the name {refused:?} was not refused")));
        }
    }
    create(workspace, &twin.root, NAME)?;
    run(&mut twin.compile_all("test", &format!("--test {NAME}"))?)?;
    twin.remove()
}
