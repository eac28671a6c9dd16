//! Says what a database client's script would do. It does no I/O.
//!
//! A script is cut into statements and the client's own commands as that client would cut it (`splitter`). The commands
//! are read in `commands`. Each statement is parsed by sqlparser (`statements`), and one that it does not know is judged
//! by its keywords (`keywords`).

mod commands;
mod keywords;
mod quoting;
mod splitter;
mod statements;

use warden_policy::sql::{Action, Dialect, MAX_SQL, Step};

use splitter::Piece;

/// A chain of operators makes a tree as deep as the chain is long, and dropping it recurses. This much stack holds the
/// longest statement that is parsed, whichever thread asks. Only what is used gets memory.
const STACK: usize = 64 << 20;

fn steps(dialect: Dialect, script: &[u8]) -> Vec<Step> {
    let mut steps = Vec::new();
    for (line, piece) in splitter::split(dialect, script) {
        let action = match piece {
            Piece::Statement(text) => statements::action(dialect, &text),
            Piece::Command(text) => commands::action(dialect, &text),
            Piece::Broken => Some(Action::Unreadable),
        };
        steps.extend(action.map(|action| Step { line, action }));
    }
    steps
}

/// The steps of a script that bear on a verdict, in their order.
pub fn read(dialect: Dialect, script: &[u8]) -> Vec<Step> {
    let unreadable = vec![Step {
        line: 1,
        action: Action::Unreadable,
    }];
    if dialect == Dialect::Other {
        return Vec::new();
    }
    if script.len() > MAX_SQL {
        return unreadable;
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK);
        let parsing = thread.spawn_scoped(scope, || steps(dialect, script));
        parsing.ok()?.join().ok()
    })
    .unwrap_or(unreadable)
}
