//! The edits that turn what was typed into what was meant. None touches what a backslash has escaped.

/// Without the characters that take no room, which pasted text often has.
pub fn visible(written: &str) -> String {
    written.replace(
        [
            '\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{200e}', '\u{200f}', '\u{2060}',
            '\u{feff}',
        ],
        "",
    )
}

/// Each character with its offset, and how many braces are open before it. `None` stands for an escaped one.
fn scan(glob: &str) -> impl Iterator<Item = (usize, Option<char>, usize)> {
    let mut open = 0usize;
    let mut is_escaped = false;
    glob.char_indices().map(move |(at, character)| {
        let depth = open;
        if std::mem::take(&mut is_escaped) {
            return (at, None, depth);
        }
        match character {
            '\\' => is_escaped = true,
            '{' => open += 1,
            '}' => open = open.saturating_sub(1),
            _ => {}
        }
        (at, Some(character), depth)
    })
}

/// `{a, b}` as `{a,b}`.
pub fn tidy_braces(glob: &str) -> String {
    let mut tidied = String::new();
    // Blanks are held back until it is known what follows them.
    let mut blanks = String::new();
    let mut begins_choice = false;
    for ((_, meaning, depth), character) in scan(glob).zip(glob.chars()) {
        if depth > 0 && meaning.is_some_and(char::is_whitespace) {
            blanks.push(character);
            continue;
        }
        let ends_choice = matches!(meaning, Some(',' | '}'));
        if !begins_choice && !ends_choice {
            tidied.push_str(&blanks);
        }
        blanks.clear();
        tidied.push(character);
        begins_choice = matches!(meaning, Some('{' | ','));
    }
    tidied + &blanks
}

/// `{a|b}`, `(a|b)` and `@(a|b)` as `{a,b}`.
pub fn with_braces(glob: &str) -> String {
    if !scan(glob).any(|(_, meaning, _)| meaning == Some('|')) {
        return glob.into();
    }
    let glob = glob.replace("@(", "(");
    let converted =
        scan(&glob)
            .zip(glob.chars())
            .map(|((_, meaning, _), character)| match meaning {
                Some('(') => '{',
                Some(')') => '}',
                Some('|') => ',',
                _ => character,
            });
    converted.collect()
}

/// Splits a list that was written as one string. `separates` is given each run of commas and blanks outside braces,
/// and the text after it.
pub fn items(glob: &str, separates: impl Fn(&str, &str) -> bool) -> Vec<&str> {
    let mut items = Vec::new();
    let mut item_start = 0;
    let mut run_start = None;
    for (at, meaning, depth) in scan(glob) {
        if depth == 0
            && meaning.is_some_and(|character| character == ',' || character.is_whitespace())
        {
            run_start.get_or_insert(at);
        } else if let Some(start) = run_start.take()
            && separates(&glob[start..at], &glob[at..])
        {
            items.push(&glob[item_start..start]);
            item_start = at;
        }
    }
    items.push(&glob[item_start..run_start.unwrap_or(glob.len())]);
    items.retain(|item| !item.is_empty());
    items
}
