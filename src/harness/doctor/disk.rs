//! The file system that holds a SQLite store.

use std::path::Path;

use super::{Check, Report};

const MIB: u64 = 1 << 20;
/// Room for one call at the limits on arguments and results, which are each stored several times.
const NEEDED_BYTES: u64 = 64 * MIB;
/// The store's own files, and a lock file for each call in flight.
const NEEDED_FILES: u64 = 64;

/// The space and inodes still available to this user. A value is `None` if the file system reports no limit.
struct Free {
    bytes: Option<u64>,
    files: Option<u64>,
}

impl Report {
    pub(super) fn disk(&mut self, store: &Path) {
        // The store does not exist before the first call, so check the nearest folder that does.
        let Some(nearest) = store.ancestors().find(|above| above.exists()) else { return };
        if let Ok(found) = rustix::fs::statvfs(nearest) {
            let free = Free {
                bytes: (found.f_blocks > 0).then(|| found.f_bavail.saturating_mul(found.f_frsize)),
                files: (found.f_files > 0).then_some(found.f_favail),
            };
            self.space(&free, store.metadata().map_or(0, |metadata| metadata.len()));
        }
        if let Some(kind) = file_system_type(nearest).and_then(network_file_system) {
            let problem =
                format!("the store is on {kind}, where SQLite's locks and shared memory may not work");
            self.warn(Check::Disk, problem, "move it to a local disk, or use PostgreSQL");
        }
    }

    fn space(&mut self, free: &Free, store_bytes: u64) {
        const REMEDY: &str = "free some space, or move the store";
        if let Some(files) = free.files.filter(|files| *files < NEEDED_FILES) {
            let problem =
                format!("the store's disk has room for only {files} more files, and calls fail without it");
            return self.fail(Check::Disk, problem, "delete some files, or move the store");
        }
        let Some(bytes) = free.bytes else { return };
        let left = format!("{} MiB free", bytes / MIB);
        if bytes < NEEDED_BYTES {
            let problem =
                format!("the store's disk is full or nearly so, with {left}, and calls fail when it fills");
            self.fail(Check::Disk, problem, REMEDY);
        } else if bytes / 2 < store_bytes {
            let problem =
                format!("the store's disk has {left}, and `audit erase` needs twice the store's size");
            self.warn(Check::Disk, problem, REMEDY);
        } else {
            self.ok(Check::Disk, left);
        }
    }
}

#[cfg(target_os = "linux")]
fn file_system_type(path: &Path) -> Option<u32> {
    // The field's type differs between architectures, and the magic number is its low 32 bits.
    rustix::fs::statfs(path).ok().map(|found| found.f_type as u32)
}

#[cfg(not(target_os = "linux"))]
fn file_system_type(_: &Path) -> Option<u32> {
    None
}

/// `magic` is a file system's type as Linux's `statfs` gives it.
fn network_file_system(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => "an SMB share",
        0x00C3_6400 => "CephFS",
        0x5346_414F | 0x6B41_4653 => "AFS",
        0x7375_7245 => "Coda",
        0x0BD0_0BD0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x0116_1970 => "GFS2",
        0x7461_636F => "OCFS2",
        0x0102_1997 => "a 9P share",
        0x786F_4256 => "a VirtualBox shared folder",
        0x6573_5546 => "a FUSE file system, which may be remote",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn a_disk_fails_when_it_is_nearly_full_and_warns_when_erasure_would_not_fit() {
        for (bytes, files, store_bytes, expected) in [
            (Some(0), None, 0, Some(Status::Failed)),
            (Some(63 * MIB), Some(1000), 0, Some(Status::Failed)),
            (Some(900 * MIB), Some(0), 0, Some(Status::Failed)),
            (Some(900 * MIB), None, 451 * MIB, Some(Status::Warning)),
            (Some(900 * MIB), None, 450 * MIB, Some(Status::Ok)),
            (None, None, MIB, None),
        ] {
            let mut report = Report::default();
            report.space(&Free { bytes, files }, store_bytes);
            assert!(report.0.first().map(|finding| finding.status) == expected, "{bytes:?} {files:?}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn file_systems_are_known_by_the_numbers_that_linux_gives() {
        assert_eq!(file_system_type("/proc".as_ref()), Some(libc::PROC_SUPER_MAGIC as u32));
        let kinds = [libc::NFS_SUPER_MAGIC, libc::SMB_SUPER_MAGIC, libc::EXT4_SUPER_MAGIC, libc::TMPFS_MAGIC];
        let named = kinds.map(|magic| network_file_system(magic as u32));
        assert_eq!(named, [Some("NFS"), Some("an SMB share"), None, None]);
    }
}
