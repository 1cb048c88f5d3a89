//! Finds the libraries that came with this command, and gives them the names under which other programs look.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};

/// Beside the libraries. It has a folder for each, which holds nothing but that library under its other name.
const ALIASES: &str = "zectx-aliases";

pub(super) struct Installation {
    pub(super) folder: PathBuf,
}

impl Installation {
    /// The folder with `library`: the command's own after a build, or `lib` beside `bin` in a prefix or a wheel.
    pub(super) fn holding(library: &str) -> Result<Self> {
        let command = env::current_exe().context("cannot tell where this command is installed")?;
        let own = command.parent().unwrap_or(&command);
        let places = [own.to_owned(), own.with_file_name("lib")];
        let folder = places.iter().find(|folder| folder.join(library).is_file()).with_context(|| {
            format!(
                "{library} is neither in {} nor in {}; `cargo build --release --workspace` builds it, and \
                 tools/install installs it with the command",
                places[0].display(),
                places[1].display()
            )
        })?;
        ensure!(
            !folder.to_string_lossy().contains([',', ':', ';']),
            "zectx is installed in {}, but search paths cannot hold a comma, a colon or a semicolon; move it",
            folder.display()
        );
        Ok(Self { folder: folder.clone() })
    }

    /// A folder in which `library` is called `name`. A wheel, which cannot hold links, brings a copy there. Otherwise
    /// this makes a link, and many ranks may do so at once.
    pub(super) fn alias(&self, library: &str, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(ALIASES).join(library.trim_end_matches(".so"));
        let alias = folder.join(name);
        if !alias.is_file() {
            let link = |()| std::os::unix::fs::symlink(Path::new("../..").join(library), &alias);
            match fs::create_dir_all(&folder).and_then(link) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && alias.is_file() => {}
                made => made.with_context(|| {
                    format!("cannot make the link {}; run this once as the folder's owner", alias.display())
                })?,
            }
        }
        Ok(folder)
    }

    pub(super) fn is_alias_folder(folder: &Path) -> bool {
        folder.parent().is_some_and(|parent| parent.ends_with(ALIASES))
    }
}
