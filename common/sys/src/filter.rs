//! Assembles a table of rules into a seccomp filter, and installs it.
//!
//! `seccompiler` has one action for a whole filter and none that notifies, so it cannot express this.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

use crate::check;

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;

// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

/// What the kernel does with a call that matches a rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Allow,
    /// Hold the call until the listener answers.
    Notify,
    /// Skip the call and return this error; 0 reports success.
    Errno(i32),
}

/// A condition on the argument with the given index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Always,
    /// The low 32 bits, which are all that the kernel reads of an `int`, equal the value.
    Is(u32, u32),
    /// The low 32 bits include all of these.
    Has(u32, u32),
    /// Of the low 32 bits, those in the mask equal the value.
    Masked(u32, u32, u32),
    /// All 64 bits are zero.
    Null(u32),
}

/// The first rule that matches a call decides it. A call that matches none fails with `ENOSYS`.
pub type Rule = (libc::c_long, When, Action);

const UNKNOWN: Action = Action::Errno(libc::ENOSYS);

/// What a filter made of `rules` does with this call.
pub fn decide(rules: &[Rule], number: libc::c_long, args: &[u64; 6]) -> Action {
    let argument = |index: u32| args.get(index as usize).copied().unwrap_or(0);
    let holds = |when: When| match when {
        When::Always => true,
        When::Is(index, value) => argument(index) as u32 == value,
        When::Has(index, bits) => argument(index) as u32 & bits == bits,
        When::Masked(index, mask, value) => argument(index) as u32 & mask == value,
        When::Null(index) => argument(index) == 0,
    };
    let rule = rules
        .iter()
        .find(|(of, when, _)| *of == number && holds(*when));
    rule.map_or(UNKNOWN, |(.., action)| *action)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        jt,
        jf,
        ..statement(BPF_JMP | test | BPF_K, k)
    }
}

fn finish(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Errno(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
    };
    statement(BPF_RET | BPF_K, value)
}

/// Call numbers from `first` up to the next range's, which are all treated alike.
struct Range {
    first: u32,
    cases: Vec<(When, Action)>,
}

/// Covers every number. The last range is all that no rule names, x32's calls among them.
fn ranges(rules: &[Rule]) -> Vec<Range> {
    let highest = rules
        .iter()
        .map(|(number, ..)| *number as usize)
        .max()
        .unwrap_or(0);
    let mut by_number = vec![Vec::new(); highest + 2];
    for &(number, when, action) in rules {
        by_number[number as usize].push((when, action));
    }
    let mut ranges = Vec::new();
    for (first, mut cases) in (0..).zip(by_number) {
        if !cases.iter().any(|(when, _)| *when == When::Always) {
            cases.push((When::Always, UNKNOWN));
        }
        ranges.push(Range { first, cases });
    }
    ranges.dedup_by(|next, previous| next.cases == previous.cases);
    ranges
}

fn test_arguments(cases: &[(When, Action)]) -> Vec<sock_filter> {
    let low = |index: u32| load(ARGS + 8 * index);
    let masked = |index, mask, value| {
        [
            low(index),
            statement(BPF_ALU | BPF_AND | BPF_K, mask),
            jump(BPF_JEQ, value, 0, 1),
        ]
    };
    let mut code = Vec::new();
    for &(when, action) in cases {
        match when {
            When::Always => {}
            When::Is(index, value) => code.extend([low(index), jump(BPF_JEQ, value, 0, 1)]),
            When::Has(index, bits) => code.extend(masked(index, bits, bits)),
            When::Masked(index, mask, value) => code.extend(masked(index, mask, value)),
            When::Null(index) => {
                let high = load(ARGS + 8 * index + 4);
                code.extend([
                    low(index),
                    jump(BPF_JEQ, 0, 0, 3),
                    high,
                    jump(BPF_JEQ, 0, 0, 1),
                ]);
            }
        }
        code.push(finish(action));
    }
    code
}

/// A binary search for the range of the number that has been loaded.
fn search(ranges: &[Range]) -> Vec<sock_filter> {
    if let [range] = ranges {
        return test_arguments(&range.cases);
    }
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let lower = search(lower);
    let mut code = match u8::try_from(lower.len()) {
        Ok(length) => vec![jump(BPF_JGE, upper[0].first, length, 0)],
        // Too far for a conditional jump.
        Err(_) => vec![
            jump(BPF_JGE, upper[0].first, 0, 1),
            statement(BPF_JMP | BPF_JA, lower.len() as u32),
        ],
    };
    code.extend(lower);
    code.extend(search(upper));
    code
}

fn assemble(rules: &[Rule]) -> Vec<sock_filter> {
    // A foreign ABI numbers its calls differently, so none of the rules would hold for it.
    let kill = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![
        load(ARCH),
        jump(BPF_JEQ, NATIVE_ARCH, 1, 0),
        kill,
        load(NUMBER),
    ];
    program.extend(search(&ranges(rules)));
    program
}

fn load_filter(rules: &[Rule], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let mut code = assemble(rules);
    let program = libc::sock_fprog {
        len: code.len() as u16,
        filter: code.as_mut_ptr(),
    };
    // SAFETY: `program` and the code it points to outlive the call, which copies them.
    check(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })
}

/// Filters the calling thread and everything it starts, and returns the listener.
pub fn install(rules: &[Rule]) -> io::Result<OwnedFd> {
    // Once the gate has received a call, only a fatal signal may interrupt it: otherwise a signal
    // would repeat what the gate has already done for the caller.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let fd = load_filter(rules, flags)?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The same with no listener, for rules that only allow and refuse.
pub fn restrict(rules: &[Rule]) -> io::Result<()> {
    load_filter(rules, 0).map(drop)
}
