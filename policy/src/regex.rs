//! The regular expressions of policies and contracts. A search takes time linear in the text, which a run may have written.

use std::error::Error;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{Config, WhichCaptures};

/// The most memory that one compiled expression may take, in bytes.
const MAX_COMPILED_SIZE: usize = 10 << 20;

/// Few expressions meet more than a few lines, so this is the engine that is quickest to build and smallest to link.
pub struct Regex(PikeVM);

impl Regex {
    /// The error says in one line what is wrong with the pattern.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let config = Config::new()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_COMPILED_SIZE));
        match PikeVM::builder().thompson(config).build(pattern) {
            Ok(engine) => Ok(Self(engine)),
            Err(error) => Err(describe(&error)),
        }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(&mut self.0.create_cache(), text)
    }
}

fn describe(error: &dyn Error) -> String {
    match error.source().and_then(|cause| cause.downcast_ref()) {
        Some(regex_syntax::Error::Parse(cause)) => cause.kind().to_string(),
        Some(regex_syntax::Error::Translate(cause)) => cause.kind().to_string(),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::Regex;

    #[test]
    fn classes_cases_and_boundaries_match() {
        for (pattern, matching, other) in [
            (r"(?i)^drop\s+\w+\b", "DROP  tablé;", "dropped table"),
            (r"^[äö].\d{2}$", "äß42", "aß42"),
            (r"(?m)^del$", "get a\ndel", "model"),
        ] {
            let regex = Regex::new(pattern).unwrap();
            assert!(regex.is_match(matching), "{pattern}");
            assert!(!regex.is_match(other), "{pattern}");
        }
    }

    #[test]
    fn nested_repetition_does_not_backtrack() {
        let text = "a".repeat(10_000) + "b";
        assert!(!Regex::new("^(a+)+$").unwrap().is_match(&text));
    }

    #[test]
    fn an_error_names_its_cause_in_one_line() {
        for (pattern, cause) in [
            ("(", "unclosed group"),
            ("^(?!-)", "look-around"),
            ("(a{1000}){1000}", "exceeded"),
        ] {
            let error = Regex::new(pattern).err().unwrap();
            assert!(error.contains(cause) && !error.contains('\n'), "{error}");
        }
    }
}
