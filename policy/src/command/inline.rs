//! One-liners in Python, Node, Perl, Ruby and awk. They are not parsed, but where one plainly hands a
//! string to a call that opens, deletes or runs shell text, that string is judged.

use bstr::{BString, ByteSlice};

pub enum Call {
    Open,
    Delete,
    Shell,
}

const OPENING: [&str; 4] = ["open", "readFileSync", "readFile", "File.read"];
const DELETING: [&str; 9] = [
    "rmtree",
    "rmSync",
    "rmdirSync",
    "rm_rf",
    "rm_r",
    "remove_tree",
    "os.remove",
    "unlink",
    "unlinkSync",
];
const RUNNING: [&str; 7] = [
    "system",
    "popen",
    "execSync",
    "subprocess.run",
    "subprocess.call",
    "check_call",
    "check_output",
];

/// The string literal that the arguments begin with, also inside `expanduser(…)` or `Path(…)`.
fn first_string(arguments: &[u8]) -> Option<&[u8]> {
    let start = arguments
        .iter()
        .position(|byte| !byte.is_ascii_alphanumeric() && !b" (._".contains(byte))?;
    let (quote, rest) = arguments[start..]
        .split_first()
        .filter(|(quote, _)| b"'\"".contains(quote))?;
    rest.split(|byte| byte == quote).next()
}

pub fn calls(code: &[u8]) -> Vec<(Call, BString)> {
    let strings = |names: &'static [&str]| {
        let starts = names
            .iter()
            .flat_map(|name| code.find_iter(name).map(|at| at + name.len()).take(16));
        // A name inside a string is only being talked about.
        let is_code = |at: &usize| {
            b"'\""
                .iter()
                .all(|quote| code[..*at].iter().filter(|&byte| byte == quote).count() % 2 == 0)
        };
        starts
            .filter(is_code)
            .filter_map(|at| first_string(code[at..].strip_prefix(b"(")?))
            .map(BString::from)
    };
    strings(&DELETING)
        .map(|path| (Call::Delete, path))
        .chain(strings(&OPENING).map(|path| (Call::Open, path)))
        .chain(strings(&RUNNING).map(|text| (Call::Shell, text)))
        .collect()
}
