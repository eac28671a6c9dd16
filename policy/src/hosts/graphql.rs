//! Tells whether a GraphQL document for GitHub only reads about given repositories.

use std::collections::HashMap;

use serde_json::Value;

const MAX_DEPTH: usize = 32;
/// How many selections are looked at, with each use of a fragment counted anew.
const MAX_SELECTIONS: usize = 10_000;
/// Fields and types that lead away from a repository: to accounts, and to other repositories.
const LEADING_AWAY: &str = "viewer owner user author actor editor organization assignees assignee assignableUsers \
    mentionableUsers collaborators participants stargazers watchers users mergedBy enabledBy creator committer authors \
    requestedReviewer repository parent forks headRepository baseRepository headRepositoryOwner templateRepository \
    source User Organization Team RepositoryOwner Enterprise";
/// Beneath those, only these may have selections of their own.
const WRAPPERS: &str = "nodes edges node pageInfo organization owner user defaultBranchRef";

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Name(&'a str),
    Text(&'a str),
    Mark(char),
}

fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let is_name = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = match first {
            '#' => text.find(['\n', '\r']).unwrap_or(text.len()),
            ' ' | '\t' | '\n' | '\r' | ',' => 1,
            '"' => {
                // Neither an escape nor a block is needed to name a repository.
                let inner = text[1..]
                    .split('"')
                    .next()
                    .filter(|inner| !inner.contains('\\') && !text.starts_with("\"\"\""))?;
                tokens.push(Token::Text(inner));
                inner.len() + 2
            }
            _ if is_name(first) => {
                let name = text.split(|character| !is_name(character)).next()?;
                tokens.push(Token::Name(name));
                name.len()
            }
            _ if first.is_ascii_punctuation() => {
                tokens.push(Token::Mark(first));
                1
            }
            _ => return None,
        };
        text = text.get(length..)?;
    }
    Some(tokens)
}

enum Selection<'a> {
    Field {
        name: &'a str,
        arguments: &'a [Token<'a>],
        inner: Vec<Selection<'a>>,
    },
    /// `... on TYPE { }`, or the body of a named fragment.
    OnType(&'a str, Vec<Selection<'a>>),
    Spread(&'a str),
}

struct Parser<'a>(&'a [Token<'a>]);

impl<'a> Parser<'a> {
    fn take_mark(&mut self, mark: char) -> bool {
        let is_next = self.0.first() == Some(&Token::Mark(mark));
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    fn take_name(&mut self) -> Option<&'a str> {
        let Token::Name(name) = self.0.first()? else {
            return None;
        };
        self.0 = &self.0[1..];
        Some(name)
    }

    /// What is between the next parentheses, if they come next. They do not nest.
    fn take_arguments(&mut self) -> Option<&'a [Token<'a>]> {
        if !self.take_mark('(') {
            return Some(&[]);
        }
        let (arguments, rest) = self
            .0
            .split_at(self.0.iter().position(|token| *token == Token::Mark(')'))?);
        self.0 = &rest[1..];
        Some(arguments)
    }

    /// Skips directives, and reads the selections in braces if any follow.
    fn take_selections(&mut self, depth: usize) -> Option<Vec<Selection<'a>>> {
        while self.take_mark('@') {
            self.take_name()?;
            self.take_arguments()?;
        }
        let mut selections = Vec::new();
        if self.take_mark('{') {
            while !self.take_mark('}') {
                selections.push(self.take_selection(depth.checked_sub(1)?)?);
            }
        }
        Some(selections)
    }

    fn take_selection(&mut self, depth: usize) -> Option<Selection<'a>> {
        if self.take_mark('.') && self.take_mark('.') && self.take_mark('.') {
            return Some(match self.take_name()? {
                "on" => Selection::OnType(self.take_name()?, self.take_selections(depth)?),
                name => self
                    .take_selections(depth)?
                    .is_empty()
                    .then_some(Selection::Spread(name))?,
            });
        }
        let mut name = self.take_name()?;
        if self.take_mark(':') {
            name = self.take_name()?;
        }
        Some(Selection::Field {
            name,
            arguments: self.take_arguments()?,
            inner: self.take_selections(depth)?,
        })
    }
}

struct Checker<'a> {
    fragments: HashMap<&'a str, Selection<'a>>,
    variables: &'a Value,
    repositories: &'a [String],
}

fn is_among(name: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

impl Checker<'_> {
    fn argument(&self, arguments: &[Token<'_>], wanted: &str) -> Option<String> {
        let mut starts = (0..arguments.len())
            .filter(|at| arguments[*at..].starts_with(&[Token::Name(wanted), Token::Mark(':')]));
        let (start, None) = (starts.next()?, starts.next()) else {
            return None;
        };
        match &arguments[start + 2..] {
            [Token::Text(text), ..] => Some(text.to_lowercase()),
            [Token::Mark('$'), Token::Name(variable), ..] => {
                Some(self.variables[variable].as_str()?.to_lowercase())
            }
            _ => None,
        }
    }

    /// Whether a search keeps to the repositories. Each of the other qualifiers would add to them.
    fn is_local_search(&self, terms: &str) -> bool {
        let terms: Vec<&str> = terms.split_whitespace().collect();
        let is_own = |term: &&str| {
            term.strip_prefix("repo:")
                .is_some_and(|name| self.repositories.iter().any(|own| own == name))
        };
        let widens = |term: &&str| {
            ["repo:", "org:", "user:", "owner:", "\"", "("]
                .iter()
                .any(|mark| term.contains(mark))
                || ["or", "not"].contains(term)
        };
        terms.iter().any(is_own) && terms.iter().all(|term| is_own(term) || !widens(term))
    }

    fn is_allowed_root(&self, selection: &Selection<'_>) -> bool {
        let Selection::Field {
            name,
            arguments,
            inner,
        } = selection
        else {
            return false;
        };
        let argument = |name| self.argument(arguments, name).unwrap_or_default();
        let is_own = match *name {
            "repository" => {
                self.repositories
                    .contains(&format!("{}/{}", argument("owner"), argument("name")))
            }
            "search" => self.is_local_search(&argument("query")),
            "__type" | "__typename" => return true,
            name => name == "viewer" || name == "rateLimit",
        };
        let mut budget = MAX_SELECTIONS;
        is_own
            && inner
                .iter()
                .all(|inner| self.stays(inner, *name == "viewer", MAX_DEPTH, &mut budget))
    }

    /// `is_away` says that the selection is made on an account or on another repository.
    fn stays(
        &self,
        selection: &Selection<'_>,
        is_away: bool,
        depth: usize,
        budget: &mut usize,
    ) -> bool {
        if depth == 0 || *budget == 0 {
            return false;
        }
        *budget -= 1;
        let (name, inner) = match selection {
            Selection::Spread(name) => {
                return self
                    .fragments
                    .get(name)
                    .is_some_and(|body| self.stays(body, is_away, depth - 1, budget));
            }
            Selection::Field { name, inner, .. }
                if is_away && !inner.is_empty() && !is_among(name, WRAPPERS) =>
            {
                return false;
            }
            Selection::Field { name, inner, .. } | Selection::OnType(name, inner) => (name, inner),
        };
        let is_away = is_away || is_among(name, LEADING_AWAY);
        inner
            .iter()
            .all(|inner| self.stays(inner, is_away, depth - 1, budget))
    }
}

fn check(document: &str, variables: &Value, repositories: &[String]) -> Option<bool> {
    let tokens = tokens(document)?;
    let mut parser = Parser(&tokens);
    let mut checker = Checker {
        fragments: HashMap::new(),
        variables,
        repositories,
    };
    let mut roots = Vec::new();
    while !parser.0.is_empty() {
        match parser.take_name() {
            Some("fragment") => {
                let (name, "on", kind) = (
                    parser.take_name()?,
                    parser.take_name()?,
                    parser.take_name()?,
                ) else {
                    return None;
                };
                let body = Selection::OnType(kind, parser.take_selections(MAX_DEPTH)?);
                if checker.fragments.insert(name, body).is_some() {
                    return None;
                }
            }
            Some("query") | None => {
                parser.take_name();
                parser.take_arguments()?;
                roots.extend(
                    Some(parser.take_selections(MAX_DEPTH)?)
                        .filter(|selections| !selections.is_empty())?,
                );
            }
            Some(_) => return None,
        }
    }
    Some(
        (1..=MAX_DEPTH).contains(&roots.len())
            && roots.iter().all(|root| checker.is_allowed_root(root)),
    )
}

/// `repositories` are `owner/name`, in lower case. What is not understood does not only read.
pub fn only_reads(document: &str, variables: &Value, repositories: &[String]) -> bool {
    check(document, variables, repositories) == Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn only_reads(document: &str) -> bool {
        super::only_reads(
            document,
            &json!({"o": "Team", "n": "shop", "other": "vault"}),
            &["team/shop".into()],
        )
    }

    #[test]
    fn reading_about_the_repository_goes_ahead() {
        for document in [
            "query A($o: String!, $n: String!, $s: [S!] = OPEN) { repository(owner: $o, name: $n) { pullRequests(first: 3, orderBy: {field: X}) { nodes { ...pr } } } }
             fragment pr on PullRequest { title author { login ... on User { id } } headRepositoryOwner { login } }",
            r#"{ a: repository(name: "shop", owner: "team") { parent { name owner { login } } } viewer { login } }"#,
            r#"query { search(query: "repo:team/shop is:pr", type: ISSUE) { issueCount } } # mutation"#,
        ] {
            assert!(only_reads(document), "{document}");
        }
    }

    #[test]
    fn changes_and_other_repositories_do_not() {
        for document in [
            "mutation { closePullRequest(input: {}) { clientMutationId } }",
            "query A { viewer { login } } mutation B { x }",
            "query { repository(owner: $o, name: $other) { name } }",
            "query { repository: node(id: 1) { id } }",
            "query { viewer { repositories(first: 9) { nodes { name } } } }",
            "query { repository(owner: $o, name: $n) { owner { repository(name: $other) { name } } } }",
            "query { repository(owner: $o, name: $n) { owner { ...f } } } fragment f on User { gists { totalCount } }",
            "query { viewer { ...f } } fragment f on User { ...f }",
            r#"query { search(query: "repo:team/shop org:team") { issueCount } }"#,
            "query { viewer { login }",
            "",
        ] {
            assert!(!only_reads(document), "{document}");
        }
    }
}
