//! Globs over bytes: `*`, `?`, `[a-z]`, `{a,b}`, `**` across folders, and `\` to escape.

use bstr::ByteSlice;

const SPECIAL: &[u8] = b"*?[]{},!\\";
/// The most alternatives that braces are expanded to. What is left of them stays in the glob.
const MAX_ALTERNATIVES: usize = 1024;
/// Braces in a longer word are left alone.
const MAX_EXPANDED: usize = 4096;

/// A glob that matches exactly `text`.
pub fn escape(text: &[u8]) -> Vec<u8> {
    let escaped = |&byte: &u8| {
        SPECIAL
            .contains(&byte)
            .then_some(b'\\')
            .into_iter()
            .chain([byte])
    };
    text.iter().flat_map(escaped).collect()
}

/// Each byte with its offset, and whether a backslash came before it.
fn tokens(glob: &[u8]) -> impl Iterator<Item = (usize, u8, bool)> {
    let mut bytes = glob.iter().copied().enumerate();
    std::iter::from_fn(move || match bytes.next()? {
        (at, b'\\') => Some(
            bytes
                .next()
                .map_or((at, b'\\', true), |(at, byte)| (at, byte, true)),
        ),
        (at, byte) => Some((at, byte, false)),
    })
}

pub fn unescape(glob: &[u8]) -> Vec<u8> {
    tokens(glob).map(|(_, byte, _)| byte).collect()
}

/// The offset of the first wildcard.
pub fn first_wildcard(glob: &[u8]) -> Option<usize> {
    tokens(glob)
        .find(|&(_, byte, escaped)| !escaped && b"*?[{".contains(&byte))
        .map(|(at, ..)| at)
}

/// The runs of plain text in a glob's steps, or none if it has more than `*` and `?`.
pub fn literals(glob: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_simple = glob.find_byteset(b"[{\\").is_none();
    glob.split(|byte| b"*?/".contains(byte))
        .filter(move |run| is_simple && !run.is_empty())
}

/// Matches a path, in which `*` stops at a slash.
pub fn matches_path(glob: &[u8], path: &[u8]) -> bool {
    match glob.first() {
        // Left bare, this would turn the whole glob into its opposite.
        Some(b'!') => fast_glob::glob_match([b"\\", glob].concat(), path),
        _ => fast_glob::glob_match(glob, path),
    }
}

/// Matches an argument, in which a slash is a byte like any other.
pub fn matches_word(glob: &[u8], word: &[u8]) -> bool {
    match first_wildcard(glob) {
        None => tokens(glob)
            .map(|(_, byte, _)| byte)
            .eq(word.iter().copied()),
        Some(_) => matches_path(&glob.replace("/", [0xff]), &word.replace("/", [0xff])),
    }
}

/// The offsets of the braces and commas of the first group to close that has a comma.
fn first_group(glob: &[u8]) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    for (at, byte, _) in tokens(glob).filter(|&(_, _, escaped)| !escaped) {
        match byte {
            b'{' => open.push(vec![at]),
            b',' => open.last_mut().into_iter().for_each(|group| group.push(at)),
            b'}' => match open.pop() {
                Some(group) if group.len() > 1 => return Some([group, vec![at]].concat()),
                _ => {}
            },
            _ => {}
        }
    }
    None
}

/// `a{b,c}` as `ab` and `ac`.
pub fn alternatives(glob: &[u8]) -> Vec<Vec<u8>> {
    let (mut done, mut pending) = (Vec::new(), vec![glob.to_vec()]);
    while let Some(glob) = pending.pop() {
        let room = done.len() + pending.len() < MAX_ALTERNATIVES && glob.len() <= MAX_EXPANDED;
        match first_group(&glob).filter(|_| room).as_deref() {
            Some(marks @ [open, .., close]) => {
                let choice = |ends: &[usize]| {
                    [
                        &glob[..*open],
                        &glob[ends[0] + 1..ends[1]],
                        &glob[close + 1..],
                    ]
                    .concat()
                };
                pending.extend(marks.windows(2).rev().map(choice));
            }
            _ => done.push(glob),
        }
    }
    done
}

/// How many globs its braces stand for. A match may have to try each.
pub fn choices(glob: &[u8]) -> usize {
    // For each open group: the choices before it, and those of its finished branches.
    let (mut open, mut count) = (Vec::new(), 1usize);
    for (_, byte, _) in tokens(glob).filter(|&(_, _, escaped)| !escaped) {
        match (byte, open.last_mut()) {
            (b'{', _) => open.push((std::mem::replace(&mut count, 1), 0usize)),
            (b',', Some((_, done))) => {
                *done = done.saturating_add(std::mem::replace(&mut count, 1))
            }
            (b'}', Some(&mut (before, done))) => {
                count = done.saturating_add(count).saturating_mul(before);
                open.pop();
            }
            _ => {}
        }
    }
    open.iter().rev().fold(count, |count, (before, done)| {
        done.saturating_add(count).saturating_mul(*before)
    })
}

pub fn validate(glob: &[u8]) -> Result<(), String> {
    fast_glob::validate(glob).map_err(|error| error.to_string())
}
