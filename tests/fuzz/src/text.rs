//! Escaping, quoting and the masking of secrets.

use warden_policy::shell;
use warden_protocol::{mask, text};

use crate::fixture::assert_printable;

pub fn text(bytes: &[u8]) {
    let (shown, quoted) = (text::visible(bytes), text::quoted(bytes));
    assert_printable(&shown);
    assert_printable(&quoted);
    assert_eq!(shell::validate(format!("echo {quoted}").as_bytes()), Ok(()));

    let written = String::from_utf8_lossy(bytes);
    // A mask must not hide anything that a shell acts on.
    let syntax =
        |text: &str| String::from_iter(text.matches(|sign| " \n;&|<>()$`'\"\\".contains(sign)));
    assert_eq!(syntax(&mask::masked(&written)), syntax(&written));
    mask::is_secret_variable(&written, &shown);
    text::parse_time(&written);
    assert!(text::shortened(written.into(), 10).len() < 40);
}
