//! Starts the ranks of one launch together and brings their reports to rank 0, through a folder that all can see.
//!
//! Files work under every launcher and need no MPI library. Rank 0 draws a token, which is part of every other file's
//! name, so that nothing left by a killed launch is taken for this one's:
//!
//! 1. Rank 0 writes the token to `call`, and each other rank answers with `TOKEN.ready.RANK`.
//! 2. Rank 0 removes `call` and then writes `TOKEN.go`. So a stale `call` never has a `go`.
//! 3. Each other rank writes its report, or its error, to `TOKEN.done.RANK`. Rank 0 reads them and tidies up.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};

use super::report::Report;

/// One rank's part in a launch that has started.
pub(super) struct Gathering {
    folder: PathBuf,
    token: String,
    rank: u32,
    size: u32,
    patience: Duration,
}

impl Gathering {
    /// Returns once all `size` ranks have come.
    pub(super) fn join(folder: &Path, rank: u32, size: u32, patience: Duration) -> Result<Self> {
        let mut gathering = Self { folder: folder.into(), token: String::new(), rank, size, patience };
        let joined = if rank == 0 { gathering.call() } else { gathering.answer() };
        joined.with_context(|| {
            format!(
                "the ranks could not meet in {}; name a folder that all nodes share with --gather, or store each \
                 rank's results with --output 'NAME-{{rank}}.json'",
                folder.display()
            )
        })?;
        Ok(gathering)
    }

    /// Hands in this rank's outcome. Rank 0 gets the merged report, or the first error of any rank.
    pub(super) fn finish(self, outcome: Result<Report>) -> Result<Option<Report>> {
        if self.rank != 0 {
            let message = outcome.as_ref().map_err(|error| format!("{error:#}"));
            self.publish(&self.file("done", self.rank), &serde_json::to_string(&message)?)?;
            return outcome.map(|_| None);
        }
        // Also after a failure, since the others may not have seen `go` yet.
        let finished = self.wait_for_all("done");
        let mut reports = vec![outcome?];
        finished.context("not every rank finished")?;
        for rank in 1..self.size {
            let message: Result<Report, String> = serde_json::from_slice(&fs::read(self.file("done", rank))?)?;
            reports.push(message.map_err(|error| anyhow!("rank {rank} failed: {error}"))?);
        }
        Report::merge(reports).map(Some)
    }

    fn call(&mut self) -> Result<()> {
        self.token = format!("{:016x}", fastrand::u64(..));
        fs::create_dir_all(&self.folder)?;
        let call = self.folder.join("call");
        self.publish(&call, &self.token)?;
        let answered = self.wait_for_all("ready");
        fs::remove_file(call)?;
        answered?;
        self.publish(&self.file("go", 0), "")
    }

    fn answer(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.token.is_empty() || !self.names().contains(&self.name("go", 0)) {
            if let Ok(token) = fs::read_to_string(self.folder.join("call"))
                && token != self.token
                && u64::from_str_radix(&token, 16).is_ok()
            {
                // The earlier answer, if any, went to a stale call.
                let _ = fs::remove_file(self.file("ready", self.rank));
                self.token = token;
                fs::write(self.file("ready", self.rank), "")?;
            }
            if start.elapsed() > self.patience {
                bail!("rank 0 did not start the run within {:?}", self.patience);
            }
            self.pause();
        }
        Ok(())
    }

    fn wait_for_all(&self, stage: &str) -> Result<()> {
        let start = Instant::now();
        loop {
            let names = self.names();
            let mut missing = (1..self.size).filter(|&rank| !names.contains(&self.name(stage, rank)));
            let Some(first) = missing.next() else { return Ok(()) };
            if start.elapsed() > self.patience {
                let ranks: Vec<_> = [first].into_iter().chain(missing.take(9)).map(|rank| rank.to_string()).collect();
                bail!("nothing came from rank {} within {:?}", ranks.join(", "), self.patience);
            }
            self.pause();
        }
    }

    /// Waits between two looks at the folder: longer with more ranks, to spare the file server.
    fn pause(&self) {
        std::thread::sleep(Duration::from_millis((20 + u64::from(self.size)).min(2000)));
    }

    /// Lists the folder. Asking for one name would let a network file system cache its absence.
    fn names(&self) -> std::collections::HashSet<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn name(&self, stage: &str, rank: u32) -> String {
        format!("{}.{stage}.{rank}", self.token)
    }

    fn file(&self, stage: &str, rank: u32) -> PathBuf {
        self.folder.join(self.name(stage, rank))
    }

    /// Makes a file appear whole.
    fn publish(&self, path: &Path, content: &str) -> Result<()> {
        let draft = self.file("draft", self.rank);
        let published = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
        published.with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for Gathering {
    /// Rank 0 removes this launch's files, and the folder if that empties it.
    fn drop(&mut self) {
        if self.rank == 0 {
            for name in self.names().iter().filter(|name| name.starts_with(&format!("{}.", self.token))) {
                let _ = fs::remove_file(self.folder.join(name));
            }
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
