//! Output that replaces a file only once it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressBarIter};
use tempfile::TempPath;

pub struct Output {
    writer: BufWriter<ProgressBarIter<File>>,
    /// The draft, and the file that it is to replace.
    draft: Option<(TempPath, PathBuf)>,
    name: Option<PathBuf>,
    is_terminal: bool,
}

impl Output {
    pub fn check(path: Option<&Path>) -> Result<()> {
        // Closing a pipe would end its reader's input.
        if path.is_some_and(|path| path.exists() && !path.is_file() && !path.is_dir()) {
            return Ok(());
        }
        Self::create(path, ProgressBar::hidden()).map(drop)
    }

    pub fn create(path: Option<&Path>, progress: ProgressBar) -> Result<Self> {
        let name = path.filter(|&path| path != "-").map(Path::to_owned);
        let (file, draft) = open(name.as_deref()).with_context(|| failure(name.as_deref()))?;
        let is_terminal = file.is_terminal();
        let writer = BufWriter::with_capacity(256 << 10, progress.wrap_write(file));
        Ok(Self {
            writer,
            draft,
            name,
            is_terminal,
        })
    }

    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    #[inline]
    pub fn write_line(&mut self, label: &[u8], line: &[u8]) -> Result<()> {
        let mut write = || {
            self.writer.write_all(label)?;
            self.writer.write_all(line)?;
            self.writer.write_all(b"\n")
        };
        write().with_context(|| failure(self.name.as_deref()))
    }

    pub fn commit(mut self) -> Result<()> {
        let failed = || failure(self.name.as_deref());
        self.writer.flush().with_context(failed)?;
        self.draft.map_or(Ok(()), |(draft, target)| {
            draft.persist(target).with_context(failed)
        })
    }
}

fn failure(name: Option<&Path>) -> String {
    name.map_or("cannot write to standard output".into(), |path| {
        format!("cannot write {path:?}")
    })
}

fn open(path: Option<&Path>) -> io::Result<(File, Option<(TempPath, PathBuf)>)> {
    let Some(path) = path else {
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
    };
    let old = fs::metadata(path).ok();
    // A device or a pipe cannot be replaced.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Ok((File::create(path)?, None));
    }
    let target = if old.is_some() {
        fs::canonicalize(path)?
    } else {
        std::path::absolute(path)?
    };
    let mut draft = tempfile::Builder::new();
    let draft = draft.permissions(Permissions::from_mode(0o666));
    let (file, draft) = draft
        .tempfile_in(target.parent().unwrap_or(&target))?
        .into_parts();
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    Ok((file, Some((draft, target))))
}
