//! Keeps an origin from showing the run the credential that was sent for it, as error messages often do.
//!
//! Each byte of a secret becomes `*`, so lengths and framing stay right.

use bstr::ByteSlice;
use hyper::header::{HeaderMap, HeaderValue};

/// A shorter secret would be found by chance. So would a shorter start of one at the end of a piece, and holding
/// that back could stall a stream whose next piece waits for the client.
const MIN_MATCH: usize = 8;

pub struct Redactor {
    secrets: Vec<Vec<u8>>,
    /// The end of the stream so far, where that is how a secret starts.
    tail: Vec<u8>,
    /// How much of `tail` has been passed on.
    passed: usize,
    /// Called for the first secret that is found.
    report: Option<Box<dyn FnOnce() + Send>>,
}

fn percent_encoded(secret: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    secret.bytes().map(encode).collect()
}

impl Redactor {
    pub fn new(secrets: &[String], report: impl FnOnce() + Send + 'static) -> Self {
        let mut forms = Vec::new();
        for secret in secrets.iter().filter(|secret| secret.len() >= MIN_MATCH) {
            let in_json = secret.replace('\\', r"\\").replace('"', "\\\"");
            forms.extend([
                secret.clone(),
                percent_encoded(secret),
                in_json.replace('/', r"\/"),
                in_json,
            ]);
        }
        forms.sort();
        forms.dedup();
        Self {
            secrets: forms.into_iter().map(String::into_bytes).collect(),
            tail: Vec::new(),
            passed: 0,
            report: Some(Box::new(report)),
        }
    }

    /// Returns whether `bytes` held a secret.
    fn redact(&mut self, bytes: &mut [u8]) -> bool {
        let mut is_found = false;
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(offset) = bytes[from..].find(secret) {
                bytes[from + offset..][..secret.len()].fill(b'*');
                from += offset + secret.len();
                is_found = true;
            }
        }
        if is_found && let Some(report) = self.report.take() {
            report();
        }
        is_found
    }

    pub fn redact_headers(&mut self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            if self.redact(&mut bytes) {
                *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }

    /// Takes the next piece of a stream, and gives what can be passed on.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.tail, piece].concat();
        self.redact(&mut bytes);
        let started = |secret: &Vec<u8>| {
            (1..secret.len())
                .rev()
                .find(|length| bytes.ends_with(&secret[..*length]))
        };
        let started = self.secrets.iter().filter_map(started).max().unwrap_or(0);
        let tail_start = bytes.len() - started;
        let end = if started < MIN_MATCH {
            bytes.len()
        } else {
            tail_start.max(self.passed)
        };
        let ready = bytes[self.passed..end].to_vec();
        self.tail = bytes.split_off(tail_start);
        self.passed = end - tail_start;
        ready
    }

    /// How many bytes are held back.
    pub fn held(&self) -> usize {
        self.tail.len() - self.passed
    }

    /// Gives what is held back, at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        self.tail.split_off(self.passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_the_stream_is_cut_and_all_else_arrives() {
        let text = b"a sk-live/0123456789 b sk-live%2F0123456789 c sk-live/01234";
        for cut in 0..=text.len() {
            for second_cut in cut..=text.len() {
                let mut redactor = Redactor::new(&["sk-live/0123456789".into()], || {});
                let pieces = [&text[..cut], &text[cut..second_cut], &text[second_cut..]];
                let mut shown = pieces.map(|piece| redactor.push(piece)).concat();
                shown.extend(redactor.finish());
                assert_eq!(shown.len(), text.len());
                assert!(shown.ends_with(b"* c sk-live/01234"), "{}", shown.as_bstr());
                assert!(
                    shown[2 + MIN_MATCH..].starts_with(b"********** b "),
                    "{}",
                    shown.as_bstr()
                );
            }
        }
    }

    #[test]
    fn a_piece_that_ends_as_a_secret_starts_is_not_held_back() {
        let mut redactor = Redactor::new(&["sk-live/0123456789".into()], || {});
        assert_eq!(redactor.push(b"ask"), b"ask");
    }
}
