//! How an `[[effect]]` names arguments.

/// Picks some of a command's arguments.
pub enum Selector<'a> {
    /// `2` or `2..`, counting operands from 1.
    From {
        first: usize,
        to_end: bool,
    },
    Last,
    AllButLast,
    /// The last operand, or what the others would be called inside it if it is a folder.
    Into,
    /// The values of an option.
    Option(&'a str),
    /// Every word after this one, as for `--..`.
    After(&'a str),
    /// `stdin`, `stdout` or `.`, which stand for themselves.
    Fixed(&'a str),
}

impl<'a> Selector<'a> {
    /// Also gives the text after a space: only arguments that hold it count, from just after it.
    pub fn parse(written: &'a str) -> Option<(Self, &'a str)> {
        let (selector, prefix) = written.split_once(' ').unwrap_or((written, ""));
        let selector = match selector {
            "last" => Self::Last,
            "..last" => Self::AllButLast,
            "into" => Self::Into,
            "stdin" | "stdout" => Self::Fixed("-"),
            "." => Self::Fixed("."),
            _ if selector.starts_with('-') => selector
                .strip_suffix("..")
                .map_or(Self::Option(selector), Self::After),
            _ => {
                let first = selector
                    .trim_end_matches("..")
                    .parse::<usize>()
                    .ok()?
                    .checked_sub(1)?;
                Self::From {
                    first,
                    to_end: selector.ends_with(".."),
                }
            }
        };
        Some((selector, prefix))
    }
}
