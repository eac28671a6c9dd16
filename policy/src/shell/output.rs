//! What commands print, as far as that decides what a later command does.

use bstr::{BString, ByteSlice};

use super::limits::MAX_TEXT;
use super::observer::Observer;
use super::stream::Stream;
use super::words::unescape;
use super::world::World;
use crate::paths;

fn line(text: &[u8]) -> Stream {
    Stream::Text([text, b"\n"].concat().into())
}

fn printf(format: &[u8], mut values: &[BString]) -> Stream {
    let (format, mut text) = (unescape(format), Vec::new());
    loop {
        let (mut rest, before) = (format.as_slice(), values.len());
        while let Some((literal, conversion)) = rest.split_once_str("%") {
            text.extend_from_slice(literal);
            let end = conversion
                .iter()
                .position(|byte| byte.is_ascii_alphabetic() || *byte == b'%');
            match end.map(|end| conversion[end]) {
                Some(b'%') => text.push(b'%'),
                _ => text.extend(
                    values
                        .split_off_first()
                        .into_iter()
                        .flat_map(|value| value.iter()),
                ),
            }
            rest = &conversion[end.map_or(conversion.len(), |end| end + 1)..];
        }
        text.extend_from_slice(rest);
        if values.is_empty() || values.len() == before || text.len() > MAX_TEXT {
            return Stream::Text(text.into());
        }
    }
}

fn temporary_name(arguments: &[BString], tmpdir: &[u8]) -> BString {
    let after = |flag: &str| {
        arguments
            .iter()
            .skip_while(|argument| *argument != flag)
            .nth(1)
    };
    let attached = arguments
        .iter()
        .find_map(|argument| argument.strip_prefix(b"--tmpdir="));
    let template = arguments
        .iter()
        .rfind(|argument| argument.contains_str("XXX"));
    match (
        after("-p").map(|folder| folder.as_bytes()).or(attached),
        template,
    ) {
        (None, Some(template))
            if !arguments
                .iter()
                .any(|flag| flag.starts_with(b"-") && flag.contains(&b't')) =>
        {
            template.clone()
        }
        (folder, _) => [folder.unwrap_or(tmpdir), b"/tmp.XXXXXX"].concat().into(),
    }
}

/// What the program `name` would print.
pub fn printed(
    judge: &mut dyn Observer,
    name: &[u8],
    arguments: &[BString],
    world: &World,
    input: &Stream,
) -> Stream {
    let operands: Vec<&BString> = arguments
        .iter()
        .filter(|argument| !argument.starts_with(b"-"))
        .collect();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let inside = |folder: &[u8]| BString::from([folder, b"/*"].concat());
    match (name, operands.as_slice()) {
        (b"echo", _) => {
            let flags = arguments.iter().take_while(|flag| {
                ["-n", "-e", "-ne", "-en", "-E"]
                    .iter()
                    .any(|known| *flag == known)
            });
            let (flags, words) = arguments.split_at(flags.count());
            let text = bstr::join(" ", words);
            line(&if flags.iter().any(|flag| flag.contains(&b'e')) {
                unescape(&text)
            } else {
                text
            })
        }
        (b"printf", _) => arguments
            .split_first()
            .map_or(Stream::Unknown, |(format, values)| printf(format, values)),
        (b"pwd", _) => line(&world.folder),
        (b"dirname", [path]) => line(path.rsplit_once_str("/").map_or(b".", |(folder, _)| folder)),
        (b"basename", [path, ..]) => line(paths::name(path)),
        (b"realpath" | b"readlink", [path]) => line(&paths::join(&world.folder, path)),
        (b"which", [program]) => line(program),
        (b"mktemp", _) => line(&temporary_name(arguments, &judge.context().tmpdir)),
        (b"git", _) if has("--show-toplevel") => judge
            .context()
            .workspace
            .as_ref()
            .map_or(Stream::Unknown, |top| line(top)),
        (b"git", _) if has("--git-dir") => line(b".git"),
        (b"git", _) if has("ls-files") || has("--name-only") || has("grep") || has("status") => {
            Stream::Paths(vec![inside(b".")])
        }
        (b"ls", []) => Stream::Paths(vec![inside(b".")]),
        (b"ls", _) => {
            let listed = |path: &&BString| {
                if has("-d") || path.contains(&b'*') {
                    (*path).clone()
                } else {
                    inside(path)
                }
            };
            Stream::Paths(operands.iter().map(listed).collect())
        }
        (b"grep" | b"rg" | b"fd" | b"fdfind", [_, folders @ ..]) if *input == Stream::default() => {
            Stream::Paths(match folders {
                [] => vec![inside(b".")],
                _ => folders.iter().map(|folder| inside(folder)).collect(),
            })
        }
        (b"cat", [_, ..]) => {
            let mut all = Stream::default();
            for argument in arguments {
                if argument == "-" && judge.spend(input.size()) {
                    all.append(input.clone());
                } else if !argument.starts_with(b"-") {
                    all.append(judge.content(argument, &world.folder));
                }
            }
            all
        }
        (b"cat" | b"tee", _) => {
            operands
                .iter()
                .for_each(|path| judge.store(path, &world.folder, input));
            input.clone()
        }
        (b":" | b"[" | b"test" | b"true" | b"false" | b"mkdir", _) => Stream::default(),
        // A filter keeps a download a download, and names of files where they were.
        _ if matches!(input, Stream::Download | Stream::Paths(_)) => input.clone(),
        _ => Stream::Unknown,
    }
}
