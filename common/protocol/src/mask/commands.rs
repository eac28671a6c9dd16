//! Secrets that are known by their place among a command's arguments.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use super::marks::{Mark, Marks};
use super::names::{self, Secrecy};
use super::scan::is_among;
use super::shell::{Command, Word};
use super::values;

/// Where a program takes a secret. Each string is a list of options.
#[derive(Clone, Copy)]
enum Place {
    /// `-p x`, `-px` or `--body=x`
    Value(&'static str),
    /// `-px`. With a space, the program asks for the password and `x` is something else.
    Joined(&'static str),
    /// `-u name:x`, with this character after the name.
    Login(&'static str, char),
    /// `-b 'a=x; b=y'`
    Pairs(&'static str),
    /// Each operand such as `name=x`.
    Assignments,
    /// Each operand such as `name/x@host`, with this character after the name.
    Logins(char),
    /// The first operand.
    First,
    /// The last operand, if there are at least so many.
    Last(usize),
    /// What is echoed into it.
    Input,
    /// Not after these options, which are switches or take a name here.
    Not(&'static str),
}

const MYSQL: &str = "mysql mysqldump mysqladmin mysqlimport mysqlshow mysqlcheck mysqlpump mysqlsh mysqlbinlog \
    mariadb mariadb-dump mariadb-admin";
const REGISTRY_CLIENTS: &str = "docker podman nerdctl buildah skopeo helm oras crane az oc cf";
const REDIS: &str = "redis-cli valkey-cli keydb-cli redis-benchmark";

/// Programs, the words that must follow them, and where the secret is after those.
const RULES: &[(&str, &str, Place)] = &[
    (MYSQL, "", Place::Joined("-p")),
    (MYSQL, "", Place::Not("--password")),
    ("mysqladmin mariadb-admin nmcli", "password", Place::First),
    (
        "psql pg_dump pg_dumpall pg_restore createdb dropdb createuser dropuser",
        "",
        Place::Not("--password"),
    ),
    (
        "mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell",
        "",
        Place::Value("-p"),
    ),
    (
        "sqlcmd bcp mosquitto_pub mosquitto_sub ipmitool zip unzip",
        "",
        Place::Value("-P"),
    ),
    ("sqlplus expdp impdp", "", Place::Logins('/')),
    (REDIS, "", Place::Value("-a")),
    (REDIS, "auth", Place::Last(1)),
    ("rabbitmqctl", "add_user", Place::Last(2)),
    ("rabbitmqctl", "change_password", Place::Last(2)),
    (
        "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd",
        "",
        Place::Value("-w"),
    ),
    (REGISTRY_CLIENTS, "login", Place::Value("-p")),
    (REGISTRY_CLIENTS, "--password-stdin", Place::Input),
    (
        "skopeo podman buildah",
        "",
        Place::Login("--creds --src-creds --dest-creds", ':'),
    ),
    ("curl", "", Place::Login("-u --user -U --proxy-user", ':')),
    ("curl", "", Place::Pairs("-b --cookie")),
    ("http https xh", "", Place::Login("-a --auth", ':')),
    ("lftp", "", Place::Login("-u", ',')),
    ("smbclient rpcclient", "", Place::Login("-U --user", '%')),
    ("sshpass useradd usermod", "", Place::Value("-p")),
    ("twine", "upload", Place::Value("-p")),
    ("7z 7za 7zz rar unrar", "", Place::Joined("-p")),
    ("ssh-keygen", "", Place::Value("-N -P")),
    ("openssl", "", Place::Value("-k -K -hmac")),
    ("openssl", "passwd", Place::Last(1)),
    ("htpasswd mosquitto_passwd", "", Place::Last(3)),
    ("htpasswd", "-nb", Place::Last(2)),
    ("wpa_passphrase", "", Place::Last(2)),
    ("chpasswd", "", Place::Input),
    ("sudo", "-S", Place::Input),
    ("gpg", "--passphrase-fd", Place::Input),
    (
        "kubectl oc",
        "create secret",
        Place::Pairs("--from-literal"),
    ),
    ("gh", "secret set", Place::Value("-b --body")),
    ("gh wrangler docker podman", "secret", Place::Input),
    ("gh", "--with-token", Place::Input),
    ("vault bao", "kv put", Place::Assignments),
    ("vault bao", "kv patch", Place::Assignments),
    ("vault bao cargo", "login", Place::First),
    ("vault bao", "operator unseal", Place::First),
    (
        "fly flyctl supabase doppler",
        "secrets set",
        Place::Assignments,
    ),
    ("dotnet", "user-secrets set", Place::Last(2)),
    ("dotnet nuget", "push", Place::Value("-k")),
    ("aws", "ssm put-parameter", Place::Value("--value")),
    ("az", "keyvault secret set", Place::Value("--value")),
    ("gcloud pulumi", "", Place::Not("--secret")),
    ("pulumi", "config set --secret", Place::Last(2)),
    ("ngrok", "add-authtoken", Place::First),
    ("snyk", "auth", Place::First),
    ("wandb", "login", Place::First),
    ("vercel doctl", "", Place::Value("-t")),
    ("mc", "alias set", Place::Last(4)),
    ("bundle", "config", Place::Logins(':')),
    ("bw", "", Place::Value("--session")),
    ("op", "", Place::Value("--session")),
];

/// After one of these, a setting's name is followed by its value, as in `npm config set NAME VALUE`.
const SETTERS: &str = "set config setenv env:set modify machine";
/// Settings that are named after the host or registry that they are for, and the operands that they take.
const CREDENTIAL_SETTINGS: [(&str, usize); 5] = [
    ("pypi-token.", 1),
    ("github-oauth.", 1),
    ("gitlab-token.", 1),
    ("bearer.", 1),
    ("http-basic.", 2),
];
/// Their options are their own, and not those of the program that starts them: `sshpass -e ssh -p 22`.
const REMOTE_TOOLS: &str = "ssh scp sftp rsync";
/// They take no secret, and their operands are what the owner must see.
const FILE_TOOLS: &str =
    "rm rmdir unlink shred mv cp ln chmod chown chgrp truncate touch mkdir tee cat cd ls dd";

type Rule = (&'static str, Place);

static RULES_BY_PROGRAM: LazyLock<HashMap<&str, Vec<Rule>>> = LazyLock::new(|| {
    let mut rules: HashMap<_, Vec<_>> = HashMap::new();
    for (programs, subcommand, place) in RULES {
        for program in programs.split_ascii_whitespace() {
            rules
                .entry(program)
                .or_default()
                .push((*subcommand, *place));
        }
    }
    rules
});

fn hide_range(word: &Word, range: Range<usize>, marks: &mut Marks) {
    let mut value = &word.text[range.clone()];
    if word.is_evaluated {
        value = &value[..values::bare_length(value)];
    }
    let mut own = Marks::new(&word.text);
    own.hide(
        &word.text,
        range.start..range.start + values::secret_length(value),
    );
    marks.merge(word, &own);
}

fn hide_from(word: &Word, start: usize, marks: &mut Marks) {
    hide_range(word, start..word.text.len(), marks);
}

/// Hides what follows the first `sign` from `start` on.
fn hide_after(word: &Word, start: usize, sign: char, marks: &mut Marks) {
    if let Some(offset) = word.text[start..].find(sign) {
        hide_from(word, start + offset + 1, marks);
    }
}

fn is_operand(word: &&Word) -> bool {
    !word.text.starts_with('-')
}

/// The value of each of `options` among `words`: its word, and where in that it starts.
fn option_values<'a>(words: &'a [Word], options: &str) -> Vec<(&'a Word, usize)> {
    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        for option in options.split(' ') {
            let is_short = option.len() == 2;
            // As in `curl -sSu name:x`.
            let ends_cluster = is_short
                && word
                    .text
                    .strip_prefix('-')
                    .and_then(|rest| rest.strip_suffix(&option[1..]))
                    .is_some_and(|others| others.chars().all(|letter| "sSfLkvi".contains(letter)));
            if word.text == option || ends_cluster {
                found.extend(
                    words
                        .get(index + 1)
                        .filter(is_operand)
                        .map(|value| (value, 0)),
                );
            } else if let Some(rest) = word.text.strip_prefix(option) {
                if rest.starts_with('=') {
                    found.push((word, option.len() + 1));
                } else if is_short
                    && !is_among(&word.text, "-key -keyout -keyform -keyopt -kdf -kfile")
                {
                    found.push((word, option.len()));
                }
            }
        }
    }
    found
}

/// What follows the words of `subcommand`, if they all come in that order.
fn after_subcommand<'a>(mut words: &'a [Word], subcommand: &str) -> Option<&'a [Word]> {
    for wanted in subcommand.split_ascii_whitespace() {
        words = &words[words
            .iter()
            .position(|word| word.text.eq_ignore_ascii_case(wanted))?
            + 1..];
    }
    Some(words)
}

/// The text that `echo` or a here-string gives a command.
fn input<'a>(command: &'a Command, previous: Option<&'a Command>) -> Option<&'a Word> {
    if command.has_here_string {
        return command.inputs.last();
    }
    let previous = previous?;
    if !command.is_piped || !is_among(previous.program(), "echo printf") {
        return None;
    }
    previous.words[1..].last()
}

fn mark_place(place: Place, words: &[Word], input: Option<&Word>, marks: &mut Marks) {
    let operands = || words.iter().filter(is_operand);
    match place {
        Place::Value(options) => {
            for (word, start) in option_values(words, options) {
                hide_from(word, start, marks);
            }
        }
        Place::Joined(option) => {
            for value in words.iter().filter(|word| word.text.starts_with(option)) {
                // In `docker run --name mysql -p3306:3306` the option is Docker's.
                let rest = &value.text[option.len()..];
                let is_ports =
                    rest.contains(':') && rest.bytes().all(|byte| b"0123456789.:".contains(&byte));
                if !is_ports {
                    hide_from(value, option.len(), marks);
                }
            }
        }
        Place::Login(options, sign) => {
            for (word, start) in option_values(words, options) {
                hide_after(word, start, sign, marks);
                // Some services take their key as a name with no password.
                if word.text.ends_with(sign) && values::looks_random(&word.text[start..]) {
                    hide_range(word, start..word.text.len() - 1, marks);
                }
            }
        }
        Place::Pairs(options) => {
            for (word, mut start) in option_values(words, options) {
                for pair in word.text[start..].split("; ") {
                    if let Some(sign) = pair.find('=') {
                        hide_range(word, start + sign + 1..start + pair.len(), marks);
                    }
                    start += pair.len() + "; ".len();
                }
            }
        }
        Place::Assignments => operands().for_each(|word| hide_after(word, 0, '=', marks)),
        Place::Logins(sign) => {
            for word in operands().filter(|word| {
                !word.text.contains("://") && !word.text.starts_with(['@', '/', '.'])
            }) {
                let login = word.text.split('@').next().unwrap_or_default();
                if let Some(at) = login.find(sign)
                    && !login[..at].contains('=')
                {
                    hide_range(word, at + 1..login.len(), marks);
                }
            }
        }
        Place::First => {
            if let Some(word) = words.first().filter(is_operand) {
                hide_from(word, 0, marks);
            }
        }
        Place::Last(least) => {
            if let Some(word) = operands().skip(least - 1).last() {
                hide_from(word, 0, marks);
            }
        }
        Place::Input => {
            if let Some(word) = input {
                hide_from(word, 0, marks);
            }
        }
        Place::Not(_) => {}
    }
}

/// Applies the rules of each known program among the words, since `sudo`, `env` or `docker exec` may come first.
/// Returns the options that are not followed by a secret here.
fn mark_known_programs(
    command: &Command,
    previous: Option<&Command>,
    marks: &mut Marks,
) -> Vec<&'static str> {
    let mut switches = Vec::new();
    let mut seen = Vec::new();
    for (index, word) in command.words.iter().enumerate() {
        let program = word.program();
        let Some(rules) = RULES_BY_PROGRAM.get(program) else {
            continue;
        };
        if seen.contains(&program) {
            continue;
        }
        seen.push(program);
        let rest = &command.words[index + 1..];
        let own = rest
            .iter()
            .position(|word| is_among(word.program(), REMOTE_TOOLS))
            .unwrap_or(rest.len());
        // Into anything else, such as `sh -s gh secret`, what is echoed may be a script.
        let input = input(command, previous).filter(|_| index == 0 || program == command.program());
        for (subcommand, place) in rules {
            if let Place::Not(option) = place {
                switches.push(*option);
            } else if let Some(words) = after_subcommand(&rest[..own], subcommand) {
                mark_place(*place, words, input, marks);
            }
        }
    }
    switches
}

/// `--token x` and `--token=x`, of any program.
fn mark_secret_options(words: &[Word], switches: &[&str], marks: &mut Marks) {
    for (index, word) in words.iter().enumerate() {
        // OpenSSL's form.
        if word.text.starts_with("pass:") && index > 0 && words[index - 1].text.contains("-pass") {
            hide_from(word, "pass:".len(), marks);
        } else if let Some((option, _)) = word.text.split_once('=') {
            let is_variable = index > 0
                && is_among(&words[index - 1].text, "env export --env --build-arg")
                && names::secrecy(option) == Secrecy::Secret;
            if is_variable || names::is_secret_option(option) {
                hide_from(word, option.len() + 1, marks);
            }
        } else if names::is_secret_option(&word.text)
            && !switches.contains(&word.text.as_str())
            && let Some(value) = words.get(index + 1).filter(is_operand)
            && !value.text.starts_with("pass:")
        {
            hide_from(value, 0, marks);
        }
    }
}

fn mark_settings(words: &[Word], marks: &mut Marks) {
    let Some(setter) = words
        .iter()
        .position(|word| is_among(&word.text.to_ascii_lowercase(), SETTERS))
    else {
        return;
    };
    // A sentence, or SQL.
    let first = &words[0].text;
    if is_among(first, "update alter create with")
        || (first.starts_with(char::is_uppercase) && !first.contains('='))
    {
        return;
    }
    for (index, name) in words.iter().enumerate().skip(setter + 1) {
        // The shell's own `set` takes the name first.
        if first == "set" && index > 1 && is_operand(&&words[index - 1]) {
            return;
        }
        let known = CREDENTIAL_SETTINGS
            .iter()
            .find(|(start, _)| name.text.starts_with(start));
        let is_secret = is_operand(&name)
            && name.text != "secret"
            && !name.text.contains(['=', ' '])
            && (name.text.starts_with("//") || !values::is_path(&name.text))
            && names::secrecy(&name.text) == Secrecy::Secret;
        let distance = match known {
            Some((_, operands)) => *operands,
            None if is_secret => 1,
            None => continue,
        };
        // In SQL's `SET PASSWORD FOR a` and `SET token = x`, no value comes next.
        if let Some(value) = words.get(index + distance).filter(is_operand)
            && !is_among(&value.text.to_ascii_lowercase(), "for to =")
            && !value.text.starts_with('=')
        {
            hide_from(value, 0, marks);
        }
    }
}

fn show_from(word: &Word, start: usize, marks: &mut Marks) {
    // With a stray quote, one word can hold the rest of a script.
    if !word.text.contains(['\n', '\\']) && !word.text.contains("://") {
        for origin in &word.origins[start..] {
            marks.set(*origin, Mark::Operand);
        }
    }
}

fn mark_operands(command: &Command, marks: &mut Marks) {
    for word in &command.outputs {
        show_from(word, 0, marks);
    }
    if is_among(command.program(), FILE_TOOLS) {
        for word in &command.words {
            show_from(word, 0, marks);
        }
    } else if is_among(command.program(), REMOTE_TOOLS)
        && let Some(word) = command.words.iter().find(|word| word.text.contains('@'))
        && let Some(host) = word.text.rfind('@')
        && !word.text.contains(' ')
    {
        show_from(word, host, marks);
    }
}

pub fn mark(commands: &[Command], marks: &mut Marks) {
    let mut previous = None;
    for command in commands {
        let switches = mark_known_programs(command, previous, marks);
        mark_secret_options(&command.words, &switches, marks);
        mark_settings(&command.words, marks);
        mark_operands(command, marks);
        previous = Some(command);
    }
}
