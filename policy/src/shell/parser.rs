//! The grammar of POSIX shell and bash: lists, pipelines, compound commands and redirections.

use std::cell::OnceCell;
use std::rc::Rc;

use bstr::ByteSlice;

use super::MAX_DEPTH;
use super::syntax::{Node, Part, Redirect, Word, plain};

pub type Parsed<T> = Result<T, String>;

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Longest first, so that the first to match is the right one.
const REDIRECTIONS: [&str; 12] = [
    "&>>", "<<<", "<<-", "&>", "<<", "<>", "<&", ">>", ">|", ">&", "<", ">",
];

/// What ends the run of parts being read.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Blank,
    DoubleQuote,
    Brace {
        quoted: bool,
    },
    /// The `)` that matches one already read.
    Parenthesis,
    /// The end of a here-document's body.
    End,
}

struct PendingDocument {
    delimiter: Vec<u8>,
    expands: bool,
    strips_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

pub struct Parser<'a> {
    pub text: &'a [u8],
    pub at: usize,
    pub depth: usize,
    /// How many bytes have been searched for the end of a `((`.
    pub counted: usize,
    documents: Vec<PendingDocument>,
}

pub fn parse(text: &[u8], depth: usize) -> Parsed<Node> {
    let mut parser = Parser::new(text, depth);
    let script = parser.list()?;
    if parser.at < text.len() {
        Err(parser.unexpected())
    } else {
        Ok(script)
    }
}

/// Checks that `text` is valid shell.
pub fn validate(text: &[u8]) -> Result<(), String> {
    parse(text, 0).map(drop)
}

pub fn ends_word(byte: u8) -> bool {
    b" \t\n;&|<>()".contains(&byte)
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a [u8], depth: usize) -> Self {
        Self {
            text,
            at: 0,
            depth,
            counted: 0,
            documents: Vec::new(),
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn sees(&self, token: &str) -> bool {
        self.rest().starts_with(token.as_bytes())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> String {
        let line = self
            .text
            .iter()
            .take(self.at)
            .filter(|&&byte| byte == b'\n')
            .count()
            + 1;
        format!("line {line}: {problem}")
    }

    fn unexpected(&self) -> String {
        match self.rest().fields_with(char::is_whitespace).next() {
            Some(token) => self.error(format!(
                "unexpected `{}`",
                warden_protocol::text::visible(&token[..token.len().min(20)])
            )),
            None => self.error("the text ends in the middle of a command"),
        }
    }

    /// Runs `read` one level deeper.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_DEPTH {
            return Err(self.error(format!("it nests more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.sees("#") {
            self.at += self.rest().find_byte(b'\n').unwrap_or(self.rest().len());
        }
    }

    pub fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_documents()?;
            self.skip_blanks();
        }
        Ok(())
    }

    fn sees_keyword(&self, keyword: &str) -> bool {
        self.sees(keyword)
            && self
                .rest()
                .get(keyword.len())
                .is_none_or(|&next| ends_word(next))
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.sees_keyword(keyword) && self.eat(keyword)
    }

    /// A list, and the token that must close it.
    pub fn list_until(&mut self, closer: &str) -> Parsed<Node> {
        let list = self.list()?;
        let closed = if closer == ")" {
            self.eat(closer)
        } else {
            self.eat_keyword(closer)
        };
        if closed {
            Ok(list)
        } else {
            Err(self.error(format!("`{closer}` is missing")))
        }
    }

    fn list(&mut self) -> Parsed<Node> {
        let mut items = Vec::new();
        loop {
            self.skip_lines()?;
            let closed = CLOSERS.iter().any(|closer| self.sees_keyword(closer));
            if closed
                || self.peek().is_none()
                || [")", ";;", ";&"].iter().any(|token| self.sees(token))
            {
                return Ok(Node::Sequence(items));
            }
            let chain = self.nested(Self::chain)?;
            if self.eat("&") {
                items.push(Node::Subshell(Box::new(chain)));
                continue;
            }
            items.push(chain);
            if self.sees(";;") || self.sees(";&") || !(self.eat(";") || self.sees("\n")) {
                return Ok(Node::Sequence(items));
            }
        }
    }

    /// Pipelines joined by `&&` and `||`.
    fn chain(&mut self) -> Parsed<Node> {
        let mut items = vec![self.pipeline()?];
        loop {
            let alternative = self.eat("||");
            if !alternative && !self.eat("&&") {
                return Ok(Node::Sequence(items));
            }
            self.skip_lines()?;
            let next = self.pipeline()?;
            items.push(if alternative { next.maybe() } else { next });
        }
    }

    fn pipeline(&mut self) -> Parsed<Node> {
        while self.eat_keyword("!")
            || self.eat_keyword("time -p")
            || self.eat_keyword("coproc")
            || self.eats_time()
        {}
        let mut stages = vec![self.command()?];
        while !self.sees("||") && (self.eat("|&") || self.eat("|")) {
            self.skip_lines()?;
            stages.push(self.command()?);
        }
        Ok(if stages.len() == 1 {
            stages.remove(0)
        } else {
            Node::Pipeline(stages)
        })
    }

    /// With options, `time` is the program of that name.
    fn eats_time(&mut self) -> bool {
        !self.sees("time -") && self.eat_keyword("time")
    }

    fn command(&mut self) -> Parsed<Node> {
        let mut redirects = Vec::new();
        let command = match self.compound()? {
            Some(compound) => {
                while self.redirect(&mut redirects)? {}
                compound
            }
            None => self.simple(&mut redirects)?,
        };
        Ok(if redirects.is_empty() {
            command
        } else {
            Node::Redirected(Box::new(command), redirects)
        })
    }

    fn simple(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<Node> {
        let mut words = Vec::new();
        loop {
            if self.redirect(redirects)? {
                continue;
            }
            match self.word()? {
                Some(word) => words.push(word),
                None if words.is_empty() && redirects.is_empty() => return Err(self.unexpected()),
                None if words.len() == 1 && self.sees("(") => return self.function(words.pop()),
                None => return Ok(Node::Simple(words)),
            }
        }
    }

    fn function(&mut self, name: Option<Word>) -> Parsed<Node> {
        let name = name
            .as_ref()
            .and_then(plain)
            .ok_or_else(|| self.unexpected())?
            .to_vec();
        self.skip_blanks();
        if self.eat("(") {
            self.skip_blanks();
            if !self.eat(")") {
                return Err(self.unexpected());
            }
        }
        self.skip_lines()?;
        Ok(Node::Function {
            name,
            body: Rc::new(self.nested(Self::command)?),
        })
    }

    fn compound(&mut self) -> Parsed<Option<Node>> {
        self.skip_blanks();
        Ok(Some(if let Some(expression) = self.arithmetic()? {
            Node::Expand(vec![expression])
        } else if self.eat("(") {
            Node::Subshell(Box::new(self.list_until(")")?))
        } else if self.eat_keyword("{") {
            self.list_until("}")?
        } else if self.eat_keyword("if") {
            self.conditional()?
        } else if self.eat_keyword("while") || self.eat_keyword("until") {
            Node::Sequence(vec![
                self.list_until("do")?,
                self.list_until("done")?.maybe(),
            ])
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.for_loop()?
        } else if self.eat_keyword("case") {
            self.case()?
        } else if self.eat_keyword("[[") {
            self.test()?
        } else if self.eat_keyword("function") {
            let name = self.next_word()?;
            self.function(Some(name))?
        } else {
            return Ok(None);
        }))
    }

    fn next_word(&mut self) -> Parsed<Word> {
        self.skip_blanks();
        self.word()?.ok_or_else(|| self.unexpected())
    }

    fn conditional(&mut self) -> Parsed<Node> {
        let mut items = Vec::new();
        loop {
            items.extend([self.list_until("then")?, self.list()?.maybe()]);
            if self.eat_keyword("elif") {
                continue;
            }
            self.eat_keyword("else");
            items.push(self.list_until("fi")?.maybe());
            return Ok(Node::Sequence(items));
        }
    }

    fn for_loop(&mut self) -> Parsed<Node> {
        self.skip_blanks();
        let (name, values) = match self.arithmetic()? {
            Some(header) => (
                String::from("_"),
                Some(vec![vec![Part::Arithmetic(header)]]),
            ),
            None => {
                let name = plain(&self.next_word()?)
                    .unwrap_or_default()
                    .to_str_lossy()
                    .into_owned();
                self.skip_lines()?;
                (
                    name,
                    if self.eat_keyword("in") {
                        Some(self.words_on_line()?)
                    } else {
                        None
                    },
                )
            }
        };
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        let body = match self.eat_keyword("do") {
            true => self.list_until("done")?,
            false => self
                .nested(Self::compound)?
                .ok_or_else(|| self.error("`do` is missing"))?,
        };
        Ok(Node::For {
            name,
            values,
            body: Box::new(body),
        })
    }

    pub fn words_on_line(&mut self) -> Parsed<Vec<Word>> {
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            match self.word()? {
                Some(word) => words.push(word),
                None => return Ok(words),
            }
        }
    }

    fn case(&mut self) -> Parsed<Node> {
        let mut items = vec![Node::Expand(vec![self.next_word()?])];
        self.skip_lines()?;
        if !self.eat_keyword("in") {
            return Err(self.error("`in` is missing"));
        }
        loop {
            self.skip_lines()?;
            if self.eat_keyword("esac") {
                return Ok(Node::Sequence(items));
            }
            self.eat("(");
            let mut patterns = self.words_on_line()?;
            while self.eat("|") {
                patterns.append(&mut self.words_on_line()?);
            }
            if patterns.is_empty() || !self.eat(")") {
                return Err(self.unexpected());
            }
            items.extend([Node::Expand(patterns), self.list()?.maybe()]);
            let _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
    }

    /// The inside of `[[ … ]]`, where operators are part of the expression.
    fn test(&mut self) -> Parsed<Node> {
        let mut words = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(Node::Expand(words));
            }
            while self.peek().is_some_and(|byte| b";&|<>()#".contains(&byte)) {
                self.at += 1;
            }
            match self.word()? {
                Some(word) => words.push(word),
                None if self.peek().is_none() => return Err(self.error("`]]` is missing")),
                None => {}
            }
        }
    }

    fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        self.skip_blanks();
        let rest = self.rest();
        let mut length = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if rest.starts_with(b"{") {
            let name = rest[1..]
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
            length = if rest.get(name + 1) == Some(&b'}') {
                name + 2
            } else {
                0
            };
        }
        let (descriptor, after) = rest.split_at(length);
        let operator = REDIRECTIONS
            .into_iter()
            .find(|operator| after.starts_with(operator.as_bytes()));
        let Some(operator) =
            operator.filter(|_| !after.starts_with(b"<(") && !after.starts_with(b">("))
        else {
            return Ok(false);
        };
        self.at += length + operator.len();
        self.skip_blanks();
        let start = self.at;
        let target = self.next_word()?;
        let is_descriptor = plain(&target)
            .is_some_and(|text| text.iter().all(|byte| b"0123456789-".contains(byte)));
        redirects.push(match operator {
            "<<" | "<<-" => {
                let written = &self.text[start..self.at];
                let delimiter: Vec<u8> = written
                    .iter()
                    .copied()
                    .filter(|byte| !b"'\"\\".contains(byte))
                    .collect();
                let (expands, strips_tabs, body) =
                    (delimiter == written, operator == "<<-", Rc::default());
                self.documents.push(PendingDocument {
                    delimiter,
                    expands,
                    strips_tabs,
                    body: Rc::clone(&body),
                });
                Redirect::Text(body)
            }
            "<<<" => Redirect::Text(Rc::new(target.into())),
            "<&" | ">&" if is_descriptor => Redirect::Write {
                target: Word::new(),
                stdout: false,
            },
            "<" | "<&" => Redirect::Read(target),
            _ => Redirect::Write {
                target,
                stdout: descriptor.is_empty() || descriptor == b"1",
            },
        });
        Ok(true)
    }

    /// Reads the bodies of the here-documents that the last line began.
    fn read_documents(&mut self) -> Parsed<()> {
        for document in std::mem::take(&mut self.documents) {
            let mut bytes = Vec::new();
            for line in self.rest().lines_with_terminator() {
                let tabs = line
                    .iter()
                    .take_while(|&&byte| document.strips_tabs && byte == b'\t')
                    .count();
                let after = line[tabs..].strip_prefix(document.delimiter.as_slice());
                // bash also takes a delimiter that the `)` of a substitution follows.
                if let Some(after @ ([] | [b'\n'] | [b')', ..])) = after {
                    self.at += line.len() - if after == b"\n" { 0 } else { after.len() };
                    break;
                }
                self.at += line.len();
                bytes.extend_from_slice(&line[tabs..]);
            }
            let body = match document.expands {
                true => Parser::new(&bytes, self.depth).nested(|body| body.parts(Until::End))?,
                false => vec![Part::Text {
                    bytes,
                    quoted: true,
                }],
            };
            let _ = document.body.set(body);
        }
        Ok(())
    }
}
