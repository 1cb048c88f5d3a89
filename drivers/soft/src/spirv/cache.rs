//! Built programs on disk, shared by all processes of a user.
//!
//! A file is named after the hash of all that went into it, and appears whole or not at all. The cache only saves time,
//! so a file that cannot be read or written is a miss.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

use super::archive;

const CAPACITY: u64 = 1 << 30;
const ENDING: &str = "zectx-build";

pub(super) struct Cache {
    folder: PathBuf,
    trimmed: Once,
}

impl Cache {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, trimmed: Once::new() }
    }

    fn path(&self, key: &[u8]) -> PathBuf {
        self.folder.join(format!("{:032x}.{ENDING}", xxh3_128(key)))
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let path = self.path(key);
        let value = archive::unpack(&fs::read(&path).ok()?)?.first()?.to_vec();
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(value)
    }

    pub(super) fn put(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        self.trimmed.call_once(|| _ = self.trim(CAPACITY));
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&archive::pack([value]))?;
        Ok(file.persist(self.path(key)).map(drop)?)
    }

    /// Removes the builds that were used longest ago, until the rest fit. Other files are left alone.
    fn trim(&self, capacity: u64) -> io::Result<()> {
        let describe = |path: PathBuf| {
            let metadata = path.metadata().ok().filter(|_| path.extension().is_some_and(|ending| ending == ENDING))?;
            Some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut builds: Vec<_> = fs::read_dir(&self.folder)?.filter_map(|entry| describe(entry.ok()?.path())).collect();
        builds.sort_unstable();
        let mut kept = 0;
        for (_, size, path) in builds.into_iter().rev() {
            kept += size;
            if kept > capacity {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().join("made on demand"));
        cache.put(b"key", b"value").unwrap();
        assert_eq!((cache.get(b"key"), cache.get(b"other")), (Some(b"value".to_vec()), None));

        let whole = fs::read(cache.path(b"key")).unwrap();
        for at in 0..whole.len() {
            for damaged in [&whole[..at], &[&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()] {
                fs::write(cache.path(b"key"), damaged).unwrap();
                assert_eq!(cache.get(b"key"), None);
            }
        }
    }

    #[test]
    fn trimming_keeps_what_was_used_last_and_what_is_not_ours() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into());
        fs::write(folder.path().join("notes"), [0; 5000]).unwrap();
        for key in [b"a", b"b", b"c"] {
            cache.put(key, &[0; 1000]).unwrap();
            File::open(cache.path(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.get(b"b").unwrap();

        cache.trim(1500).unwrap();

        assert_eq!([b"a", b"b", b"c"].map(|key| cache.get(key).is_some()), [false, true, false]);
        assert!(folder.path().join("notes").exists());
    }
}
