//! Judges a statement by its keywords. That serves for the kinds whose first words say all, and for syntax that the parser lacks.

use warden_policy::sql::{Action, Harm};

/// How much of a statement a card quotes.
const QUOTED_WORDS: usize = 6;
const QUOTED_CHARACTERS: usize = 60;

/// Statements that read, maintain, or last only for the session.
const HARMLESS: &str = "ABORT ANALYSE ANALYZE BEGIN CHECK CHECKPOINT CHECKSUM CLOSE COMMENT COMMIT DEALLOCATE DESC DESCRIBE \
    DETACH DISCARD END EXPLAIN FETCH LISTEN LOCK MOVE NOTIFY PRAGMA REINDEX RELEASE ROLLBACK SAVEPOINT SELECT SET SHOW START \
    TABLE UNLISTEN UNLOCK USE VACUUM VALUES";
/// With one of these, such a statement may hold another, or outlast the session.
const SUSPECT: &str = "ALTER CALL DELETE DROP EXEC EXECUTE GRANT INSERT MERGE PERSIST PERSIST_ONLY PREPARED REPLICA REVOKE \
    SHUTDOWN SLAVE TRUNCATE UPDATE WRITABLE_SCHEMA";
const CHANGING: &str = "ALTER CALL CLUSTER COPY CREATE DELETE DO DROP EXEC EXECUTE FLUSH GRANT IMPORT INSERT INSTALL KILL \
    LOAD MERGE PURGE REASSIGN REFRESH RENAME REPAIR REPLACE RESET REVOKE SHUTDOWN STOP UNINSTALL UPDATE UPSERT";
/// What `CREATE` may add without a change to what is there. A function is not among them, since any query may call it.
const ADDITIONS: &str =
    "DATABASE DOMAIN EXTENSION INDEX SCHEMA SEQUENCE STATISTICS TABLE TYPE VIEW";
const QUALIFIERS: &str =
    "FULLTEXT GLOBAL LOCAL MATERIALIZED RECURSIVE SPATIAL TEMP TEMPORARY UNIQUE UNLOGGED VIRTUAL";
/// What `DROP` loses no rows with.
const WITHOUT_ROWS: &str =
    "CONSTRAINT DEFAULT FUNCTION INDEX NOT POLICY PROCEDURE ROLE TRIGGER USER VIEW";
/// Built-in functions with which a query changes the server or its data.
const CHANGING_FUNCTIONS: &str = "DBLINK DBLINK_EXEC DROP_CHUNKS LO_UNLINK PG_CANCEL_BACKEND PG_DROP_REPLICATION_SLOT \
    PG_PROMOTE PG_TERMINATE_BACKEND SETVAL";

fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}

/// A statement from the splitter.
pub struct Keywords<'a> {
    text: &'a str,
    /// In capitals. A quoted name keeps its quotes, and so is no keyword.
    words: Vec<String>,
}

impl<'a> Keywords<'a> {
    pub fn of(text: &'a str) -> Self {
        let is_gap = |character: char| !character.is_alphanumeric() && !"_$\"`".contains(character);
        let words = text.split(is_gap).filter(|word| !word.is_empty());
        Self {
            text,
            words: words.map(str::to_ascii_uppercase).collect(),
        }
    }

    fn word(&self, index: usize) -> &str {
        self.words.get(index).map_or("", String::as_str)
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.words.iter().any(|word| word == wanted)
    }

    pub fn harm(&self, harm: Harm) -> Action {
        let head = self.text.split(['(', '\'', '=']).next().unwrap_or_default();
        let words: Vec<&str> = head.split_whitespace().take(QUOTED_WORDS).collect();
        Action::Harms(
            harm,
            words.join(" ").chars().take(QUOTED_CHARACTERS).collect(),
        )
    }

    /// What the statement does whatever its kind.
    pub fn side_effect(&self) -> Option<Action> {
        // After these the client ends strings elsewhere than the splitter does.
        if self.word(0) == "SET" && self.has("STANDARD_CONFORMING_STRINGS") && !self.has("ON") {
            return Some(Action::Unreadable);
        }
        let mut names = self.words.iter().map(|word| word.trim_matches('"'));
        let function = names.find(|name| is_listed(CHANGING_FUNCTIONS, name))?;
        let what = format!("{}()", function.to_ascii_lowercase());
        Some(Action::Harms(Harm::Changes, what))
    }

    fn drops_rows(&self) -> bool {
        let mut pairs = self.words.windows(2);
        pairs.any(|pair| pair[0] == "DROP" && !is_listed(WITHOUT_ROWS, &pair[1]))
    }

    fn only_adds(&self) -> bool {
        let mut words = self.words.iter().skip(1);
        let kind = words.find(|word| !is_listed(QUALIFIERS, word));
        kind.is_some_and(|kind| is_listed(ADDITIONS, kind))
    }

    /// Whether the first word alone would make it harmless, and no other casts doubt on that.
    fn is_harmless(&self) -> bool {
        let runs_its_subject =
            self.word(0) == "EXPLAIN" && (self.has("ANALYZE") || self.has("ANALYSE"));
        is_listed(HARMLESS, self.word(0))
            && !runs_its_subject
            && !self.words.iter().any(|word| is_listed(SUSPECT, word))
    }

    /// For a statement that the parser has accepted as one, so that no other follows in it.
    pub fn action_of_parsed(&self) -> Option<Action> {
        match self.word(0) {
            "SHOW" => None,
            "RESET" if !is_listed("BINARY MASTER PERSIST REPLICA SLAVE", self.word(1)) => None,
            "CREATE" if self.only_adds() => None,
            _ => self.action(),
        }
    }

    pub fn action(&self) -> Option<Action> {
        let is_global = (1..3).any(|index| is_listed("GLOBAL PASSWORD", self.word(index)));
        Some(match self.word(0) {
            "ATTACH" => Action::OpensAnother,
            "TRUNCATE" => self.harm(Harm::Drops),
            "DROP" | "ALTER" if self.drops_rows() => self.harm(Harm::Drops),
            "DELETE" if !self.has("WHERE") => self.harm(Harm::Drops),
            "CREATE"
                if self.word(2) == "REPLACE"
                    && is_listed("TABLE DATABASE SCHEMA", self.word(3)) =>
            {
                self.harm(Harm::Drops)
            }
            "CREATE" if self.only_adds() && !self.has("DROP") && !self.has("TRUNCATE") => {
                return None;
            }
            "SET" if is_global => self.harm(Harm::Changes),
            first if is_listed(CHANGING, first) => self.harm(Harm::Changes),
            _ if self.is_harmless() => return None,
            _ => Action::Unreadable,
        })
    }
}
