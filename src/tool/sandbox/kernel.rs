//! Restrictions on the calling thread, which the processes that it starts inherit. None can be undone.

use std::collections::BTreeMap;
use std::fs;
use std::io::Error;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::SeccompCmpOp::{self, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

use super::layout::{Access, Layout};
use super::{Sandbox, SandboxBackend};

/// The first Landlock ABI that can stop a program from sending signals to the harness.
const LANDLOCK: ABI = ABI::V6;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// System calls that are always refused. `io_uring` can open sockets without the filtered calls, and the
/// keyrings hold the user's secrets.
const ALWAYS_REFUSED: [i64; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
/// System calls that change modes, owners or attributes. Landlock does not restrict them, even for hidden
/// files.
const METADATA: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    452, // fchmodat2
    463, // setxattrat
    466, // removexattrat
    469, // file_setattr
];
/// BPF instructions that go before the filter, which does not know the x32 numbers of the same calls. They
/// load the call's number, and fail with `ENOSYS` if it has the x32 bit.
const NO_X32: [sock_filter; 3] = [
    sock_filter { code: 0x20, jt: 0, jf: 0, k: 0 },
    sock_filter { code: 0x35, jt: 0, jf: 1, k: 0x4000_0000 },
    sock_filter { code: 0x06, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32 },
];

/// Confines the thread to `layout` and `scratch`, and gives up root's capabilities.
pub(super) fn landlock(layout: &Layout, scratch: &Path) -> std::io::Result<()> {
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LANDLOCK))
        .and_then(|rules| rules.scope(Scope::from_all(LANDLOCK)))
        .and_then(Ruleset::create)
        .map_err(|_| Error::other("it needs Linux 6.12 or later, with Landlock enabled"))?;
    let write = AccessFs::from_all(LANDLOCK) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    for (path, access) in &layout.paths {
        match access {
            Access::Write => allow(&mut rules, path, write)?,
            Access::Read => allow_reading(&mut rules, layout, path)?,
            Access::Hidden => {}
        }
    }
    allow(&mut rules, scratch, write)?;
    allow(&mut rules, Path::new("/proc"), AccessFs::ReadFile | AccessFs::ReadDir)?;
    for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
        allow(&mut rules, device, AccessFs::ReadFile | AccessFs::WriteFile)?;
    }
    rules.restrict_self().map_err(Error::other)?;
    let none = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// Rules only add rights, so a folder with something hidden in it is granted entry by entry.
fn allow_reading(rules: &mut RulesetCreated, layout: &Layout, path: &Path) -> std::io::Result<()> {
    if layout.within(path, |access| access == Access::Hidden).is_none() {
        return allow(rules, path, AccessFs::from_read(LANDLOCK));
    }
    allow(rules, path, AccessFs::ReadDir.into())?;
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if !path.is_symlink() && !layout.paths.contains_key(&path) {
            // An entry that was deleted after it was listed is skipped.
            allow_reading(rules, layout, &path)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}

fn allow(rules: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> std::io::Result<()> {
    let access = if path.is_dir() { access } else { access & AccessFs::from_file(LANDLOCK) };
    let rule = PathBeneath::new(PathFd::new(path).map_err(Error::other)?, access);
    rules.add_rule(rule).map(drop).map_err(Error::other)
}

/// Installs a seccomp filter that refuses the system calls which could bypass `backend`.
pub(super) fn filter_calls(sandbox: &Sandbox, backend: SandboxBackend) -> std::io::Result<()> {
    // Sharing the host's network also shares its abstract sockets, which no mount can hide.
    let own_sockets = sandbox.own_sockets && backend == SandboxBackend::Bubblewrap;
    let unix_sockets =
        sandbox.unix_sockets || own_sockets && (!sandbox.network || scope_abstract_sockets().is_ok());
    let filter = filter(sandbox, backend, unix_sockets).map_err(Error::other)?;
    seccompiler::apply_filter(&[&NO_X32[..], &filter].concat())
        .map_err(|error| Error::other(format!("it needs a kernel with seccomp filters: {error}")))
}

/// Stops the thread from connecting to the abstract sockets of processes that it did not start.
fn scope_abstract_sockets() -> Result<(), landlock::RulesetError> {
    let rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::AbstractUnixSocket)?;
    rules.create()?.restrict_self().map(drop)
}

fn socket_rules() -> Result<RulesetCreated, landlock::RulesetError> {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    // Any Landlock domain forbids moving a file between folders, unless a rule allows it.
    rules.handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?.create()
}

pub(super) fn can_refuse_outside_sockets() -> bool {
    socket_rules().is_ok()
}

/// Stops the thread from connecting to any named Unix socket that neither it nor its descendants created.
pub(super) fn refuse_outside_sockets() -> std::io::Result<()> {
    let everywhere = PathBeneath::new(PathFd::new("/").map_err(Error::other)?, AccessFs::Refer);
    let restricted = socket_rules().and_then(|rules| rules.add_rule(everywhere)?.restrict_self());
    restricted.map(drop).map_err(Error::other)
}

fn filter(
    sandbox: &Sandbox,
    backend: SandboxBackend,
    unix_sockets: bool,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let argument = |place, comparison: SeccompCmpOp, value: i32| {
        SeccompCondition::new(place, SeccompCmpArgLen::Dword, comparison, value.unsigned_abs().into())
    };
    let mut refused: BTreeMap<_, _> = ALWAYS_REFUSED.iter().map(|call| (*call, Vec::new())).collect();

    let mut families = Vec::new();
    // Under bubblewrap these families reach only the sandbox's own loopback, unless the network is shared.
    if sandbox.network || backend == SandboxBackend::Bubblewrap {
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]);
    }
    if unix_sockets {
        families.push(libc::AF_UNIX);
    } else {
        // A datagram or raw socket from `socketpair` can still send to any address.
        let of_type = |kind| SeccompRule::new(vec![argument(1, MaskedEq(0xf), kind)?]);
        refused.insert(libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]);
    }
    let others: Vec<_> = families.iter().map(|family| argument(0, Ne, *family)).collect::<Result<_, _>>()?;
    refused
        .insert(libc::SYS_socket, if others.is_empty() { vec![] } else { vec![SeccompRule::new(others)?] });

    if backend == SandboxBackend::Landlock {
        refused.extend(METADATA.iter().map(|call| (*call, Vec::new())));
        // `prlimit` could change the limits of another process, such as the harness.
        refused.insert(libc::SYS_prlimit64, vec![SeccompRule::new(vec![argument(0, Ne, 0)?])?]);
    }
    let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    SeccompFilter::new(refused, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}
