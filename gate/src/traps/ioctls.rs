//! Which `ioctl` requests a run may make.
//!
//! File systems take requests through any descriptor, even one that is only open for reading, and Landlock sees
//! none of them. So each file system's family of requests is closed, but for those that are known to be harmless.

use libc::{EPERM, TIOCGPTPEER, TIOCLINUX, TIOCSTI};
use warden_sys::filter::Action::{Allow, Errno, Notify};
use warden_sys::filter::When::{Always, Is, Masked};

use super::cases::Cases;
use super::landlock::SCOPES_SIGNALS;

/// The byte of a request that names its family.
const FAMILY: u32 = 0xff00;
/// btrfs and bcachefs. Their requests make, remove and freeze whole subvolumes.
const SUBVOLUME_FAMILIES: [u8; 2] = [0x94, 0xbc];
/// The generic requests and ext4's, generations, XFS, FAT, NILFS, OCFS2, ZFS, Ceph, ReiserFS, SMB and F2FS.
/// These change the flags or the layout of one file, which undo would not see.
const FILE_FAMILIES: [u8; 11] = [
    b'f', b'v', b'X', b'r', b'n', b'o', 0x83, 0x97, 0xcd, 0xcf, 0xf5,
];

/// Each only reads, changes nothing that shows, or needs a descriptor that is open for writing.
const HARMLESS: &[u32] = &[
    0x4004_9409, // FICLONE
    0x4020_940d, // FICLONERANGE
    0xc018_9436, // FIDEDUPERANGE
    0x8100_9431, // FS_IOC_GETFSLABEL
    0x8008_6601, // FS_IOC_GETFLAGS
    0x8008_7601, // FS_IOC_GETVERSION
    0xc020_660b, // FS_IOC_FIEMAP
    0x801c_581f, // FS_IOC_FSGETXATTR
    0x400c_6615, // FS_IOC_GET_ENCRYPTION_POLICY
    0xc009_6616, // FS_IOC_GET_ENCRYPTION_POLICY_EX
    0xc080_661a, // FS_IOC_GET_ENCRYPTION_KEY_STATUS
    0xc004_6686, // FS_IOC_MEASURE_VERITY
    0xc028_6687, // FS_IOC_READ_VERITY_METADATA
    0x4030_5828, // FS_IOC_RESVSP
    0x4030_5829, // FS_IOC_UNRESVSP
    0x4030_582a, // FS_IOC_RESVSP64
    0x4030_582b, // FS_IOC_UNRESVSP64
    0x4030_5839, // FS_IOC_ZERO_RANGE
    0x8008_6603, // EXT4_IOC_GETVERSION
    0x800c_581e, // XFS_IOC_DIOINFO
    0x8100_587e, // XFS_IOC_FSGEOMETRY
    0xc020_5838, // XFS_IOC_GETBMAPX
    0x0000_9408, // BTRFS_IOC_SYNC
    0xd000_9412, // BTRFS_IOC_INO_LOOKUP
    0xc010_9414, // BTRFS_IOC_SPACE_INFO
    0x8008_9419, // BTRFS_IOC_SUBVOL_GETFLAGS
    0xd000_941e, // BTRFS_IOC_DEV_INFO
    0x8400_941f, // BTRFS_IOC_FS_INFO
    0x8018_9439, // BTRFS_IOC_GET_FEATURES
    0x81f8_943c, // BTRFS_IOC_GET_SUBVOL_INFO
    0xd000_943d, // BTRFS_IOC_GET_SUBVOL_ROOTREF
    0xd000_943e, // BTRFS_IOC_INO_LOOKUP_USER
    0x8004_7210, // FAT_IOCTL_GET_ATTRIBUTES
    0x8004_7213, // FAT_IOCTL_GET_VOLUME_ID
    0x8004_f50c, // F2FS_IOC_GET_FEATURES
    0x0000_f501, // F2FS_IOC_START_ATOMIC_WRITE
    0x0000_f502, // F2FS_IOC_COMMIT_ATOMIC_WRITE
    0x0000_f505, // F2FS_IOC_ABORT_ATOMIC_WRITE
];

const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// Whether a trapped request asks for the other end of a pty. Any other is trapped only to explain its refusal.
pub fn opens_pty(request: u64) -> bool {
    request as u32 == TIOCGPTPEER as u32
}

pub(super) fn cases(is_brokered: bool, landlock: u32) -> Cases {
    // These type into a terminal.
    let mut cases = vec![
        (Is(1, TIOCSTI as u32), Errno(EPERM)),
        (Is(1, TIOCLINUX as u32), Errno(EPERM)),
    ];
    if landlock < SCOPES_SIGNALS {
        // These name who gets a socket's signals, in memory, where it cannot be checked.
        cases.extend([FIOSETOWN, SIOCSPGRP].map(|request| (Is(1, request), Errno(EPERM))));
    }
    cases.extend(HARMLESS.iter().map(|request| (Is(1, *request), Allow)));
    let closed = |family: u8| (Masked(1, FAMILY, u32::from(family) << 8), Notify);
    cases.extend(SUBVOLUME_FAMILIES.map(closed));
    if is_brokered {
        cases.extend(FILE_FAMILIES.map(closed));
        cases.push((Is(1, TIOCGPTPEER as u32), Notify));
    }
    cases.push((Always, Allow));
    cases
}
