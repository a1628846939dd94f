//! Output that is written on a thread of its own, and replaces a file only once it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tempfile::TempPath;

const BATCH: usize = 256 << 10;

pub struct Output {
    /// Lines that have not been sent to the thread that writes.
    lines: Vec<u8>,
    batches: Option<SyncSender<Vec<u8>>>,
    writer: Option<JoinHandle<io::Result<()>>>,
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
        let (batches, received) = mpsc::sync_channel::<Vec<u8>>(2);
        let mut file = progress.wrap_write(file);
        let writer =
            thread::spawn(move || received.iter().try_for_each(|batch| file.write_all(&batch)));
        Ok(Self {
            lines: Vec::new(),
            batches: Some(batches),
            writer: Some(writer),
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
        self.append(label)?;
        self.append(line)?;
        self.append(b"\n")
    }

    #[inline]
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((head, rest)) = bytes.split_at_checked(BATCH - self.lines.len()) {
            self.lines.extend_from_slice(head);
            self.send()?;
            bytes = rest;
        }
        self.lines.extend_from_slice(bytes);
        Ok(())
    }

    #[cold]
    fn send(&mut self) -> Result<()> {
        let batch = std::mem::replace(&mut self.lines, Vec::with_capacity(BATCH));
        let is_sent = self
            .batches
            .as_ref()
            .is_some_and(|batches| batches.send(batch).is_ok());
        // The thread stops early only for an error.
        if is_sent { Ok(()) } else { self.join() }
    }

    fn join(&mut self) -> Result<()> {
        self.batches = None;
        let written = self
            .writer
            .take()
            .map_or(Ok(()), |writer| writer.join().unwrap());
        written.with_context(|| failure(self.name.as_deref()))
    }

    pub fn commit(mut self) -> Result<()> {
        self.send()?;
        self.join()?;
        let persisted = self
            .draft
            .map_or(Ok(()), |(draft, target)| draft.persist(target));
        persisted.with_context(|| failure(self.name.as_deref()))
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
