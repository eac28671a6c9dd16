//! The grammar of one word: quotes, escapes, parameters and substitutions.

use bstr::{ByteSlice, ByteVec};

use super::MAX_DEPTH;
use super::parser::{Parsed, Parser, Until, ends_word, parse};
use super::syntax::{Part, Word, is_assignment};

fn push(word: &mut Word, text: &[u8], quoted: bool) {
    match word.last_mut() {
        Some(Part::Text {
            bytes,
            quoted: last,
        }) if *last == quoted => bytes.extend_from_slice(text),
        _ => word.push(Part::Text {
            bytes: text.to_vec(),
            quoted,
        }),
    }
}

/// Decodes the backslash escapes of `$'…'`, `echo -e` and `printf`.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((before, [escape, after @ ..])) = text.split_once_str("\\") {
        bytes.extend_from_slice(before);
        let (digits, radix, most) = match escape {
            b'0'..=b'7' => (&text[before.len() + 1..], 8, 3),
            b'x' => (after, 16, 2),
            b'u' => (after, 16, 4),
            b'U' => (after, 16, 8),
            _ => (after, 10, 0),
        };
        let values = || {
            digits
                .iter()
                .take(most)
                .map_while(|&digit| char::from(digit).to_digit(radix))
        };
        let number = values().fold(0u32, |sum, digit| {
            sum.wrapping_mul(radix).wrapping_add(digit)
        });
        match escape {
            b'u' | b'U' => bytes.push_char(char::from_u32(number).unwrap_or('?')),
            _ if most > 0 => bytes.extend([number as u8].into_iter().filter(|&byte| byte != 0)),
            _ => bytes.push(
                b"nrtabfve"
                    .find_byte(*escape)
                    .map_or(*escape, |at| b"\n\r\t\x07\x08\x0c\x0b\x1b"[at]),
            ),
        }
        text = &digits[values().count()..];
    }
    bytes.extend_from_slice(text);
    bytes
}

impl<'a> Parser<'a> {
    /// The word that begins here, if one does.
    pub fn word(&mut self) -> Parsed<Option<Word>> {
        let start = self.at;
        let word = self.parts(Until::Blank)?;
        Ok((self.at > start).then_some(word))
    }

    pub fn parts(&mut self, until: Until) -> Parsed<Word> {
        let quoted = matches!(
            until,
            Until::DoubleQuote | Until::End | Until::Brace { quoted: true }
        );
        let (mut word, mut open) = (Word::new(), 0usize);
        while let Some(byte) = self.peek() {
            if until == Until::Blank && ends_word(byte) {
                if self.group(&mut word)? {
                    continue;
                }
                return Ok(word);
            }
            self.at += 1;
            match (byte, until) {
                (b'"', Until::DoubleQuote) | (b'}', Until::Brace { .. }) => return Ok(word),
                (b')', Until::Parenthesis) if open == 0 => return Ok(word),
                (b'(' | b')', Until::Parenthesis) => {
                    open = if byte == b'(' { open + 1 } else { open - 1 };
                    push(&mut word, &[byte], false);
                }
                (b'\\', _) => self.escape(&mut word, until, quoted),
                (b'\'', _) if !quoted => push(&mut word, self.delimited(b'\'', false)?, true),
                (b'"', _) if until != Until::End => {
                    let inside = self.nested(|parser| parser.parts(Until::DoubleQuote))?;
                    if inside.is_empty() {
                        push(&mut word, b"", true);
                    }
                    word.extend(inside);
                }
                (b'`', _) => {
                    let text = self
                        .delimited(b'`', true)?
                        .replace("\\`", "`")
                        .replace("\\$", "$");
                    let command = self.nested(|parser| parse(&text, parser.depth))?;
                    word.push(Part::Output { command, quoted });
                }
                (b'$', _) => self.nested(|parser| parser.dollar(&mut word, quoted))?,
                _ => push(&mut word, &[byte], quoted),
            }
        }
        match until {
            Until::Blank | Until::End => Ok(word),
            Until::DoubleQuote => Err(self.error("a `\"` is not closed")),
            Until::Brace { .. } => Err(self.error("a `${` is not closed")),
            Until::Parenthesis => Err(self.error("a `(` is not closed")),
        }
    }

    fn escape(&mut self, word: &mut Word, until: Until, quoted: bool) {
        let special = |byte| {
            !quoted || b"$`\\".contains(&byte) || (until != Until::End && b"\"}".contains(&byte))
        };
        match self.peek() {
            Some(b'\n') => self.at += 1,
            Some(byte) if special(byte) => {
                self.at += 1;
                push(word, &[byte], true);
            }
            _ => push(word, b"\\", true),
        }
    }

    /// The text up to the next `closer`, which is consumed.
    fn delimited(&mut self, closer: u8, escapes: bool) -> Parsed<&'a [u8]> {
        let (rest, mut length) = (self.rest(), 0);
        while let Some(&byte) = rest.get(length) {
            if byte == closer {
                self.at += length + 1;
                return Ok(&rest[..length]);
            }
            length += if escapes && byte == b'\\' { 2 } else { 1 };
        }
        Err(self.error(format!("a {} is not closed", char::from(closer))))
    }

    /// Reads parentheses that belong to the word: a process substitution, an array or a pattern.
    fn group(&mut self, word: &mut Word) -> Parsed<bool> {
        let last = match word.last() {
            Some(Part::Text {
                bytes,
                quoted: false,
            }) => bytes.last().copied(),
            _ => None,
        };
        let consumes = self.sees(">(");
        if self.eat("<(") || self.eat(">(") {
            word.push(Part::Process {
                command: self.list_until(")")?,
                consumes,
            });
        } else if last == Some(b'=') && word.len() == 1 && is_assignment(word) && self.eat("(") {
            let mut items = Vec::new();
            while !self.eat(")") {
                let before = self.at;
                items.append(&mut self.nested(Self::words_on_line)?);
                self.skip_lines()?;
                if self.at == before {
                    return Err(self.error("an array is not closed"));
                }
            }
            word.push(Part::Array(items));
        } else if last.is_some_and(|byte| b"?*+@!".contains(&byte)) && self.eat("(") {
            // An extended pattern is taken to match anything.
            if let Some(Part::Text { bytes, .. }) = word.last_mut() {
                bytes.pop();
            }
            push(word, b"*", false);
            let inside = self.nested(|parser| parser.parts(Until::Parenthesis))?;
            word.extend(
                inside
                    .into_iter()
                    .filter(|part| !matches!(part, Part::Text { .. })),
            );
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Reads `((…))`, unless those are two parentheses that each open a subshell.
    pub fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        if !self.sees("((") {
            return Ok(None);
        }
        // Decided by counting, not by trying both: nested retries would take exponential time.
        let mut open = 1usize;
        let close = self.rest()[2..].iter().position(|byte| {
            open = open + usize::from(*byte == b'(') - usize::from(*byte == b')');
            open == 0
        });
        // Nesting alone has each byte counted at most once for each level.
        self.counted += close.unwrap_or(self.rest().len());
        if self.counted > (MAX_DEPTH + 1) * self.text.len() {
            return Err(self.error("too many `((` are left open"));
        }
        if close.is_none_or(|close| self.rest().get(close + 3) != Some(&b')')) {
            return Ok(None);
        }
        self.at += 2;
        let expression = self.nested(|parser| parser.parts(Until::Parenthesis))?;
        if self.eat(")") {
            Ok(Some(expression))
        } else {
            Err(self.error("`))` is missing"))
        }
    }

    fn dollar(&mut self, word: &mut Word, quoted: bool) -> Parsed<()> {
        if let Some(expression) = self.arithmetic()? {
            word.push(Part::Arithmetic(expression));
        } else if self.eat("(") {
            word.push(Part::Output {
                command: self.list_until(")")?,
                quoted,
            });
        } else if self.eat("{") {
            word.push(self.braced(quoted)?);
        } else if !quoted && self.eat("'") {
            push(word, &unescape(self.delimited(b'\'', true)?), true);
        } else if let Some(name) = self.name(false) {
            word.push(Part::Parameter {
                name,
                operator: Vec::new(),
                argument: Word::new(),
                quoted,
            });
        } else if quoted || !self.sees("\"") {
            push(word, b"$", true);
        }
        Ok(())
    }

    fn name(&mut self, braced: bool) -> Option<String> {
        let rest = self.rest();
        let length = match *rest.first()? {
            b'0'..=b'9' if !braced => 1,
            byte if b"@*#?$!-".contains(&byte) => 1,
            _ => rest
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count(),
        };
        self.at += length;
        (length > 0).then(|| rest[..length].to_str_lossy().into_owned())
    }

    fn braced(&mut self, quoted: bool) -> Parsed<Part> {
        let name = self.name(true).unwrap_or_default();
        let _ = self.eat("[@]") || self.eat("[*]");
        let operators = [
            ":-", ":=", ":?", ":+", "%%", "##", "-", "=", "?", "+", "%", "#",
        ];
        let operator = match operators.into_iter().find(|operator| self.eat(operator)) {
            Some(operator) => operator,
            None if self.sees("}") => "",
            None => "other",
        };
        let argument = self.parts(Until::Brace { quoted })?;
        Ok(Part::Parameter {
            name,
            operator: operator.into(),
            argument,
            quoted,
        })
    }
}
