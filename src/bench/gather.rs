//! Starts the ranks of one launch together and brings their reports to rank 0, through a folder that all can see.
//!
//! Files work under every launcher and need no MPI library. Rank 0 draws a token, which is part of every other file's
//! name, so that nothing left by a killed launch is taken for this one's:
//!
//! 1. Rank 0 writes the token to `call`, and each other rank answers with `TOKEN.ready.RANK`.
//! 2. Rank 0 removes `call` and then writes `TOKEN.go`. So a stale `call` never has a `go`.
//! 3. Each other rank writes its report, which may hold only a failure, to `TOKEN.done.RANK`.
//! 4. Rank 0 reads them, shows the merged report and tidies up.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};

use crate::driver::DriverSummary;
use crate::results::{Failure, Report};

const MAX_RANKS: u32 = 1 << 20;
/// Allows for the time that rank 0 takes to act once its patience is at an end.
const MARGIN: Duration = Duration::from_secs(5);

/// One rank's part in a launch that has started.
pub(super) struct Gathering {
    folder: PathBuf,
    token: String,
    rank: u32,
    size: u32,
    patience: Duration,
    /// The ranks that did not come, which only rank 0 knows.
    absent: HashSet<u32>,
}

impl Gathering {
    /// Returns once all `size` ranks have come, or some of them and `patience` is at an end.
    pub(super) fn join(folder: &Path, rank: u32, size: u32, patience: Duration) -> Result<Self> {
        ensure!(size <= MAX_RANKS, "the launcher gives {size} ranks, and at most {MAX_RANKS} can meet in a folder");
        let mut gathering =
            Self { folder: folder.into(), token: String::new(), rank, size, patience, absent: HashSet::new() };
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

    /// What the ranks of this launch, and no others, have in common.
    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// Gives rank 0 the report of another rank.
    pub(super) fn hand_in(&self, report: &Report) -> Result<()> {
        self.publish(&self.file("done", self.rank), &serde_json::to_string(report)?)?;
        // Launchers kill all ranks when one exits with an error, so such a one stays until rank 0 has finished.
        let (start, limit) = (Instant::now(), self.patience.saturating_mul(2).saturating_add(MARGIN));
        while !report.failures.is_empty() && start.elapsed() < limit && self.names().contains(&self.name("go", 0)) {
            self.pause();
        }
        Ok(())
    }

    /// Merges rank 0's own report with those of all others. A rank that gives none becomes a failure in it.
    pub(super) fn collect(&self, own: Report) -> Report {
        let late = self.wait_for("done");
        let read = |rank| {
            ensure!(!self.absent.contains(&rank), "it did not start within {:?}", self.patience);
            ensure!(!late.contains(&rank), "nothing came from it within {:?}", self.patience);
            let mut report = Report::empty(DriverSummary::default());
            report.read_from(fs::File::open(self.file("done", rank))?).map(|()| report)
        };
        let reports: Vec<_> = [Ok(own)].into_iter().chain((1..self.size).map(read)).collect();
        // A rank whose GPU driver is broken falls back to the software driver. It is the odd one, even as rank 0.
        let drivers =
            reports.iter().flatten().filter(|report| !report.hardware.is_empty()).map(|report| &report.driver);
        let driver = drivers.min_by_key(|driver| driver.software).cloned().unwrap_or_default();
        let mut merged = Report::empty(driver.clone());
        for (rank, report) in (0..).zip(reports) {
            let host = report.as_ref().ok().and_then(|report| Some(report.hardware.first()?.host));
            let appended = report.and_then(|report| {
                let fits = host.is_none() || report.driver == driver;
                ensure!(fits, "it ran on the driver {}, and the others on {}", report.driver.name, driver.name);
                merged.append(report)
            });
            if let Err(error) = appended {
                merged.failures.push(Failure {
                    host,
                    rank: Some(rank),
                    error: format!("{error:#}"),
                    ..Failure::default()
                });
            }
        }
        merged
    }

    fn call(&mut self) -> Result<()> {
        self.token = format!("{:016x}", fastrand::u64(..));
        fs::create_dir_all(&self.folder)?;
        let call = self.folder.join("call");
        self.publish(&call, &self.token)?;
        self.absent = self.wait_for("ready");
        fs::remove_file(call)?;
        // If nobody at all answers, the folder is more likely at fault than the ranks.
        let ranks: Vec<_> = (1..self.size).take(10).map(|rank| rank.to_string()).collect();
        let has_company = self.absent.len() + 1 < self.size as usize;
        ensure!(has_company, "nothing came from rank {} within {:?}", ranks.join(", "), self.patience);
        self.publish(&self.file("go", 0), "")
    }

    fn answer(&mut self) -> Result<()> {
        let (start, mut limit) = (Instant::now(), self.patience);
        while self.token.is_empty() || !self.names().contains(&self.name("go", 0)) {
            if let Ok(token) = fs::read_to_string(self.folder.join("call"))
                && token != self.token
                && u64::from_str_radix(&token, 16).is_ok()
            {
                // The earlier answer, if any, went to a stale call.
                let _ = fs::remove_file(self.file("ready", self.rank));
                self.token = token;
                fs::write(self.file("ready", self.rank), "")?;
                // Rank 0 may have only just begun to wait for a rank that never comes.
                limit = self.patience.saturating_add(start.elapsed() + MARGIN);
            }
            ensure!(start.elapsed() <= limit, "rank 0 did not start the run within {:?}", self.patience);
            self.pause();
        }
        Ok(())
    }

    /// Waits for all ranks but the absent ones to reach a stage, and gives those that did not.
    fn wait_for(&self, stage: &str) -> HashSet<u32> {
        let start = Instant::now();
        loop {
            let names = self.names();
            let is_missing = |rank: &u32| !self.absent.contains(rank) && !names.contains(&self.name(stage, *rank));
            let missing: HashSet<u32> = (1..self.size).filter(is_missing).collect();
            if missing.is_empty() || start.elapsed() > self.patience {
                return missing;
            }
            self.pause();
        }
    }

    /// Waits between two looks at the folder: longer with more ranks, to spare the file server.
    fn pause(&self) {
        std::thread::sleep(Duration::from_millis((20 + u64::from(self.size)).min(2000)));
    }

    /// Lists the folder. Asking for one name would let a network file system cache its absence.
    fn names(&self) -> HashSet<String> {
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
